"""Raw text as a stream of documents."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TypeVar

from stylebert.errors import InputError
from stylebert.files import MAX_LINE_CHARACTERS, read_lines
from stylebert.folders import visible_entries
from stylebert.readers.columns import TEXT_NAMES, Schema
from stylebert.readers.tables import is_hub_data_set, is_table, read_table

Item = TypeVar("Item")
CHUNK_CHARACTERS = 200_000
LINES_TO_JUDGE = 2000
_NOT_CORPUS = ("readme", "license", "licence", "thumbs.db", "desktop.ini", "__macosx", "_success")
# Files that mark a folder as one that StyleBERT wrote.
_OUTPUT_MARKERS = [
    ("run.json", "recipe.yaml"),
    ("run.json", ".lock"),
    ("lexicon.json", "tokenizer.json"),
    ("preparing.txt",),
]


def expand(sources: Sequence[str]) -> list[str]:
    """Files and hub names. A folder stands for the files under it, in name order."""
    found: list[str] = []
    for source in sources:
        path = Path(source)
        if (path / "preparing.txt").exists() and not (path / "corpus.json").exists():
            raise InputError(f"{source}: `prepare` did not finish here. Run the same `prepare` command again.")
        if _is_output(path):
            raise InputError(f"{source}: not raw text. A prepared corpus must be the only --corpus.")
        if path.is_dir():
            inside = _files_under(path)
            if not inside:
                raise InputError(f"{source}: the folder holds no files. Check the path.")
            found += inside
        elif path.is_file() or is_hub_data_set(source):
            found.append(source)
        else:
            raise InputError(f"{source}: no such file or folder. Check the path.")
    return found


def _is_output(path: Path) -> bool:
    return any(all((path / name).exists() for name in names) for names in _OUTPUT_MARKERS)


def _files_under(folder: Path) -> list[str]:
    entries = [e for e in visible_entries(folder) if not e.name.lower().startswith(_NOT_CORPUS) and not _is_output(e)]
    return [file for entry in entries for file in (_files_under(entry) if entry.is_dir() else [str(entry)])]


def read_documents(sources: Sequence[str], text_field: str | None = None, unit: str = "auto") -> Iterator[str]:
    for source in expand(sources):
        documents = _table_documents(source, text_field) if is_table(source) else _plain_documents(Path(source), unit)
        yield from (document for document in documents if document.strip())


def in_chunks(items: Iterable[Item], characters: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Lists that are large enough for array code to pay, and small enough to keep memory flat."""
    chunk: list[Item] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += characters(item) + 16  # so that empty items fill a chunk too
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _table_documents(source: str, text_field: str | None) -> Iterator[str]:
    for row in read_table(source, Schema({"text": TEXT_NAMES}, ["text"], [f"text={text_field}"] if text_field else [])):
        if row.problem or "text" not in row.fields:
            raise InputError(f"{row.where}: {row.problem or 'the text field is missing'}. Correct or remove the row.")
        text = row.fields["text"] or ""
        if isinstance(text, list) and all(isinstance(part, str) for part in text):
            text = "\n".join(text)
        if not isinstance(text, str):
            raise InputError(f"{row.where}: the text field holds an object. Name a field of text with --text-field.")
        if len(text) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{row.where}: the text is over the limit of {MAX_LINE_CHARACTERS:,} characters. Split it."
            )
        yield text


def _plain_documents(path: Path, unit: str) -> Iterator[str]:
    lines: Iterator[str] = (line for _, line in read_lines(path))
    if unit == "auto":
        head, size = [], 0
        for line in islice(lines, LINES_TO_JUDGE):
            head.append(line)
            if (size := size + len(line)) > MAX_LINE_CHARACTERS:
                break
        blocks = sum(filled for filled, _ in groupby(head, key=lambda line: bool(line.strip())))
        unit, lines = "paragraph" if blocks > 1 else "line", chain(head, lines)
    document: list[str] = []
    size = 0
    for line in lines:
        if unit == "line" or (unit == "paragraph" and not line.strip()) or size + len(line) > MAX_LINE_CHARACTERS:
            yield "".join(document).strip()
            document, size = [], 0
        document.append(line)
        size += len(line)
    yield "".join(document).strip()
