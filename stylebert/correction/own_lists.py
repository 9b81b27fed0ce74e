"""The user's own lists: terms that must stay, and corrections that are always made."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import AhoCorasick, MatchKind

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import read_lines
from stylebert.tasks.correct import Edit, edit_of

_FILE_NAME = re.compile(r"\.(txt|csv|tsv|dic|dict)(\.gz)?$|^(\.{0,2}|[A-Z]:)[/\\]", re.IGNORECASE)


class Draft(NamedTuple):
    shown: str  # the text as the model should read it
    frozen: np.ndarray  # which of its characters must stay
    edits: list[Edit]


class OwnLists:
    def __init__(self, protect: Sequence[str], corrections: str | Mapping[str, str] | None) -> None:
        terms, self.corrections = read_terms(protect), read_corrections(corrections)
        self.words = [*terms, *self.corrections.values()]
        self._terms = AhoCorasick(terms) if terms else None
        self._wrong_forms = AhoCorasick(list(self.corrections), matchkind=MatchKind.LeftmostLongest)

    def apply(self, text: str) -> Draft:
        searched = re.sub("[\ud800-\udfff]", "\ufffd", text)
        frozen, shown, edits = np.zeros(len(text), dtype=bool), list(text), []
        for _, start, end in self._terms.find_matches_as_indexes(searched, overlapping=True) if self._terms else ():
            frozen[start:end] = True
        for _, start, end in self._wrong_forms.find_matches_as_indexes(searched):
            right = self.corrections[searched[start:end]]
            if not frozen[start:end].any() and right != text[start:end]:
                edits.append(edit_of(text, start, end, right, 1.0, "your list"))
                shown[start:end] = right if len(right) == end - start else shown[start:end]
            frozen[start:end] = True
        return Draft("".join(shown), frozen, edits)


def _entries(path: str) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in read_lines(Path(path)) if line.strip())


def read_terms(given: Sequence[str]) -> list[str]:
    """An entry is a file of terms if it is written like one, as `names.txt` or `./names`. Any other is a term."""
    terms = []
    for entry in filter(None, given):
        if _FILE_NAME.search(entry):
            terms += [term for _, term in _entries(entry)]
            continue
        if os.path.isfile(entry):  # which, unlike Path's, takes a term of any length
            log.warning(f"--protect {entry} is taken as a term. For the file of that name, write ./{entry}")
        terms.append(entry)
    return terms


def read_corrections(given: str | Mapping[str, str] | None) -> dict[str, str]:
    """A mapping, or a file of lines like `因该 应该`."""
    if not isinstance(given, str):
        if "" in (given or {}):
            raise InputError("corrections: the wrong form cannot be empty.")
        return dict(given or {})
    corrections: dict[str, str] = {}
    for number, line in _entries(given):
        forms = line.split("\t") if "\t" in line else re.split(r"\s*(?:->|=>|→|[,，;；=])\s*|\s+", line)
        if len(forms := [form.strip() for form in forms]) != 2 or not all(forms):
            raise InputError(f"{given}:{number}: write the wrong form and then the right one, like: 因该 应该")
        if corrections.setdefault(*forms) != forms[1]:
            raise InputError(
                f"{given}:{number}: {forms[0]} already has the correction {corrections[forms[0]]}. Keep one."
            )
    return corrections
