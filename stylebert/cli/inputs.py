"""The inputs of `predict` and `correct`: arguments, a file or standard input."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stylebert.errors import InputError
from stylebert.inference.outputs import check_target
from stylebert.settings.commands import PredictSettings
from stylebert.settings.correction import CorrectSettings


@contextmanager
def input_file(texts: list[str], settings: PredictSettings | CorrectSettings) -> Iterator[str | None]:
    """The file to read, or None if there are texts. The flags are checked here, before a model is loaded."""
    if texts and settings.data:
        raise InputError("Give either texts or --data FILE, not both.")
    if not texts and not settings.data and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("Give texts, --data FILE, or lines on standard input.")
    if texts:
        settings.refuse_given(["columns", "separator"], "without --data")
    if settings.out:
        check_target(Path(settings.out), getattr(settings, "vectors", False))
    path = Path(settings.data or "-")
    if texts or (str(path) != "-" and (path.is_file() or path.is_dir() or not path.exists())):
        yield settings.data
        return
    # A reader looks at a file's beginning before it reads it, which a pipe does not allow.
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, "stdin")).open("wb") as file:
            if str(path) == "-":
                shutil.copyfileobj(sys.stdin.buffer, file)
            else:
                with path.open("rb") as pipe:
                    shutil.copyfileobj(pipe, file)
        if not copy.stat().st_size:
            raise InputError("Standard input is empty. Give texts, --data FILE, or lines on standard input.")
        yield str(copy)
