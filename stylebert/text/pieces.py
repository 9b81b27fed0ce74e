"""Cutting a long text into pieces that are corrected one by one."""

import re
from collections.abc import Iterator

PIECE = 120  # most characters that are read together
_BREAKS = ("。！？!?", "；;", "，,、：: ")


def pieces_of(text: str, longest: int = PIECE) -> Iterator[slice]:
    """Ends at line ends, and else at the strongest mark that leaves a piece short enough."""
    for line in re.finditer(r"[^\r\n]+", text):
        start, end = line.span()
        while end - start > longest:
            # Not so late that the last piece has no context.
            part = text[start : min(start + longest, end - longest // 6)]
            cuts = (max(map(part.rfind, marks)) + 1 for marks in _BREAKS)
            cut = next((cut for cut in cuts if cut > longest // 4), len(part))
            yield slice(start, start + cut)
            start += cut
        yield slice(start, end)
