"""Output folders: one writer at a time, and never over someone else's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from stylebert.errors import InputError


def visible_entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


@contextmanager
def claim(folder: Path, marker: str | None = None) -> Iterator[None]:
    """Locks a folder that is new, empty, or ours already, which the file `marker` shows."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: this is a file. Give a folder to write to.")
    if folder.exists() and visible_entries(folder) and not (marker and (folder / marker).exists()):
        raise InputError(f"{folder}: the folder holds other files. Give a new or empty one to write to.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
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
