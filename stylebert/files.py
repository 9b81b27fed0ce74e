"""Reading users' text files, finding model files, and writing files that are never half there."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import IO, Any

import xxhash

from stylebert.errors import InputError

MAX_LINE_CHARACTERS = 5_000_000
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5")
_BIG5_EURO = b"\xa3\xe1"
_UNDECODED = re.compile("[\udc80-\udcff]")


def resource(name: str) -> Path:
    return Path(str(resources.files("stylebert.resources") / name))


class NotText(InputError):
    """A file is binary data."""


def source_name(source: Any) -> str:
    """A path as it is, and data in memory as `<DataFrame>` or the like."""
    return source if isinstance(source, str) else f"<{type(source).__name__}>"


def format_suffix(path: Path) -> str:
    """The extension that names the format: `.jsonl` for `a.JSONL.gz`."""
    return Path(re.sub(r"\.(gz|bz2|xz|zst|zstd)$", "", path.name.lower())).suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The content of a file that may be compressed with gzip, bzip2, xz or zstd."""
    from xopen import xopen

    if not path.exists() or path.is_dir():
        raise InputError(f"{path}: no such file. Check the path.")
    with path.open("rb") as stored:
        try:
            with xopen(stored, "rb", threads=0) as file:
                yield file
        except Exception as error:  # the four decompressors' errors share no base but their module
            if not isinstance(error, OSError | EOFError) and not re.search(
                "zlib|lzma|zstd|isal|igzip", repr(type(error))
            ):
                raise
            raise InputError(f"{path}: the file is damaged ({error}). Copy or save it again.") from None


def _encoding_of(path: Path) -> str:
    import chardet

    with open_bytes(path) as file:
        head = file.read(200_000)
    # chardet knows Big5 without Windows' euro sign, so it is shown a Han character in that sign's place.
    shown = head.replace(_BIG5_EURO, b"\xa4\xe1")
    guess = chardet.detect(shown, include_encodings=ENCODINGS, no_match_encoding="utf-8", compat_names=False)
    if (encoding := guess["encoding"]) is None:
        raise NotText(f"{path}: this is binary data, not text. Save it as UTF-8 text.")
    return "cp950" if encoding.startswith("big5") and _BIG5_EURO in head else encoding


def read_lines(path: Path, limit: int = MAX_LINE_CHARACTERS, newline: str | None = None) -> Iterator[tuple[int, str]]:
    """Numbered lines of a text file. Each ends in `\\n` or, with `newline=""`, as it does in the file."""
    encoding, number = _encoding_of(path), 0
    try:
        with open_bytes(path) as raw:
            text = io.TextIOWrapper(raw, encoding, errors="surrogateescape", newline=newline)
            while line := text.readline(limit + 1):
                number += 1
                if len(line) > limit:
                    raise InputError(f"{path}:{number}: the line is over the limit of {limit:,} characters. Split it.")
                if _UNDECODED.search(line):
                    raise UnicodeError
                # Files that were joined end to end have a byte-order mark where each began.
                yield number, line.removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(f"{path}:{max(number, 1)}: not valid {encoding} text. Save the file as UTF-8.") from None


def model_file(model: str | Path, name: str) -> Path | None:
    """The file `name` of a model folder or hub model, or None if the model has no such file."""
    if Path(model).is_dir():
        return path if (path := Path(model, name)).is_file() else None
    missing = f"{model}: no such model folder, and no such model could be fetched from the hub. Check the name."
    if not looks_like_hub_name(str(model)):
        raise InputError(missing)
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(str(model), name))
    except errors.RemoteEntryNotFoundError:
        return None
    except (OSError, errors.HFValidationError):
        # Offline, a cached model's absent file looks the same as an absent model.
        if name != "config.json" and model_file(model, "config.json"):
            return None
        raise InputError(missing) from None


def looks_like_hub_name(name: str) -> bool:
    """False for what is evidently a mistyped local path, so that it is never sent to the hub."""
    return bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name, re.ASCII)) and not Path(name.split("/")[0]).exists()


def read_stored_json(path: Path, newest_format: int | None = None) -> dict[str, Any]:
    """A JSON file that a program wrote, refused if its format is newer than this release reads."""
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: the file is damaged ({error}). Copy it again.") from None
    if not isinstance(stored, dict):
        raise InputError(f"{path}: the file is damaged (it holds no JSON object). Copy it again.")
    if newest_format is not None:
        check_format(path, stored, newest_format)
    return stored


def check_format(name: str | Path, stored: dict[str, Any], newest_format: int) -> None:
    if stored.get("format_version", 0) > newest_format:
        raise InputError(f"{name}: written by a newer StyleBERT (format {stored['format_version']}). Upgrade it.")


def flush_to_disk(path: Path) -> None:
    if os.name == "nt":  # Windows cannot sync through a read-only descriptor.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content.encode() if isinstance(content, str) else content)
    flush_to_disk(partial)
    partial.replace(path)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, to_json(content, indent=2) + "\n")


def to_json(content: Any, indent: int | None = None) -> str:
    """Readable JSON. A lone surrogate, which UTF-8 cannot hold, stays an escape."""
    text = json.dumps(content, ensure_ascii=False, indent=indent, default=_json_value)
    return text.encode(errors="backslashreplace").decode()


def _json_value(value: Any) -> Any:
    return value.astype(float).round(6).tolist() if hasattr(value, "astype") else str(value)


def as_spreadsheet_text(cell: Any) -> Any:
    """A spreadsheet runs a CSV cell that starts like a formula, unless an apostrophe comes first."""
    is_risky = isinstance(cell, str) and re.match(r"\s*[=+@-].|[\t\r]", cell, re.DOTALL)
    return f"'{cell}" if is_risky and not re.fullmatch(r"[-+]?\d+(\.\d+)?", cell) else cell


def file_digest(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
