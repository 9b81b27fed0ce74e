"""Reading users' text files, finding model files, and writing files that are never half there."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import xxhash

from stylebert.errors import InputError

MAX_LINE_CHARACTERS = 5_000_000
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5")
_UNDECODED = re.compile("[\udc80-\udcff]")


def resource(name: str) -> Path:
    return Path(str(resources.files("stylebert.resources") / name))


def format_suffix(path: Path) -> str:
    """The extension that names the format: `.jsonl` for `a.JSONL.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_lines(path: Path, limit: int = MAX_LINE_CHARACTERS) -> Iterator[tuple[int, str]]:
    """Numbered lines of a text file, gzipped or not, each with its line end as `\\n`."""
    import chardet

    if not path.exists() or path.is_dir():
        raise InputError(f"{path}: no such file. Check the path.")
    number = 0
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as raw:
            head = raw.read(200_000)
            raw.seek(0)
            guess = chardet.detect(head, include_encodings=ENCODINGS, no_match_encoding="utf-8", compat_names=False)
            if guess["encoding"] is None:
                raise InputError(f"{path}: this is binary data, not text. Save it as UTF-8 text.")
            text = io.TextIOWrapper(raw, encoding=guess["encoding"], errors="surrogateescape")
            while line := text.readline(limit + 1):
                number += 1
                if len(line) > limit:
                    raise InputError(f"{path}:{number}: the line is over the limit of {limit:,} characters. Split it.")
                if _UNDECODED.search(line):
                    raise InputError(f"{path}:{number}: not valid {guess['encoding']} text. Save the file as UTF-8.")
                yield number, line.removeprefix("\ufeff")
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"{path}:{number + 1}: the file is damaged ({error}). Copy or save it again.") from None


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
    return json.dumps(content, ensure_ascii=False, indent=indent).encode(errors="backslashreplace").decode()


def file_digest(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
