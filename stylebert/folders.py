"""Output folders: one writer at a time, and nothing removed or replaced that StyleBERT did not write."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stylebert.errors import InputError

LOCK_FILE, RUN_FILE = ".lock", "run.json"


def visible_entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def json_keys(path: Path) -> set[str]:
    """Tells our file from another program's of the same name. It has none if it is absent or no JSON object."""
    try:
        content: Any = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return set()
    return set(content) if isinstance(content, dict) else set()


def is_run(folder: Path) -> bool:
    return {"format_version", "recipe"} <= json_keys(folder / RUN_FILE)


@contextmanager
def claim(folder: Path, is_ours: Callable[[Path], bool] = lambda folder: False) -> Iterator[None]:
    """Locks a folder that is new, empty, or ours already."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: this is a file. Give a folder to write to.")
    if folder.exists() and visible_entries(folder) and not is_ours(folder):
        raise InputError(f"{folder}: the folder holds other files. Give a new or empty one to write to.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{folder}: another process is writing here. Wait for it or give another --out. "
            "To run one job on several processes, start it with torchrun or accelerate launch."
        ) from None
    try:
        yield
    finally:
        lock.release()


def remove_own(folder: Path, names: Iterable[str]) -> None:
    """Removes these files, and the folder if that empties it."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def free_name(path: Path) -> Path:
    """The path or, if that is taken, the first free one of `name.1.ext`, `name.2.ext`, ..."""
    free, number = path, 0
    while free.exists():
        free = path.with_name(f"{path.stem}.{(number := number + 1)}{path.suffix}")
    return free


def keep_unpublished(folder: Path, patterns: Iterable[str]) -> None:
    """Adds to the folder's .gitignore, which git and the Hugging Face hub's upload both obey."""
    path = folder / ".gitignore"
    present = path.read_bytes().splitlines() if path.exists() else []
    if missing := [pattern for pattern in (LOCK_FILE, *patterns) if pattern.encode() not in present]:
        with path.open("a", encoding="utf-8") as file:
            print(*[""] * bool(present), "# These hold your data or local paths.", *missing, sep="\n", file=file)
