"""Raw text as a stream of documents."""

import html
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import MAX_LINE_CHARACTERS, NotText, read_lines, source_name
from stylebert.readers.columns import TEXT_NAMES, NoColumn, Schema, han_count
from stylebert.readers.folders import is_output, walk
from stylebert.readers.rows import Row
from stylebert.readers.tables import Source, file_of, is_hub_data_set, is_table, open_table

CHUNK_CHARACTERS = 200_000
LINES_TO_JUDGE = 20_000
# Blank lines separate documents if they come this often, or if there are many of them between short lines.
FEW_LINES, MANY_BLANKS, SHORT_LINE = 15, 10, 80
_UNITS = {
    "line": "plain text, a document on each line (--documents)",
    "paragraph": "plain text, with blank lines between documents (--documents)",
    "file": "plain text, one document",
    "wiki": "WikiExtractor's <doc> elements",
}


def expand(sources: Sequence[Source]) -> Iterator[tuple[Source, Path | None, str | None]]:
    """Each file or data set, the folder that it was found in, and why it is left out, if it is."""
    for source in sources:
        if not isinstance(source, str):
            yield source, None, None
            continue
        path = file_of(source)
        if (path / "preparing.txt").exists() and not (path / "corpus.json").exists():
            raise InputError(f"{source}: `prepare` did not finish here. Run the same `prepare` command again.")
        if is_output(path):
            raise InputError(f"{source}: not raw text. A prepared corpus must be the only --corpus.")
        if path.is_dir():
            if not (inside := list(walk(path))):
                raise InputError(f"{source}: the folder holds no files. Check the path.")
            yield from ((str(file), path, reason) for file, reason in inside)
        elif path.is_file() or is_hub_data_set(source):
            yield source, None, None
        else:
            raise InputError(f"{source}: no such file or folder. Check the path.")


def data_sources(sources: Sequence[Source]) -> list[Source]:
    return [source for source, _, reason in expand(sources) if not reason]


@dataclass
class Documents:
    """The documents of some sources. It can be read more than once."""

    parts: list[tuple[Source, str | None]]  # with what a document is, for plain text
    schema: Schema

    def __iter__(self) -> Iterator[str]:
        for source, unit in self.parts:
            if unit:
                documents = _plain_documents(Path(source), unit)
            else:
                documents = map(_text_of, open_table(source, self.schema).rows)
            yield from (document for document in documents if document.strip())


def read_documents(
    sources: Sequence[Source],
    text_field: str | list[str] | None = None,
    unit: str = "auto",
    separator: str | None = None,
) -> Documents:
    """Looks at every file first, so that one report has all that are left out and all that cannot be read.

    `text_field` is a column's name, or a list as --columns gives it.
    """
    chosen = [f"text={text_field}"] if isinstance(text_field, str) else text_field or []
    flag = "--columns text={name}" if isinstance(text_field, list) else "--text-field {name}"
    schema = Schema({"text": TEXT_NAMES, "label": ""}, ["text"], chosen, separator, flag=flag)
    documents, layouts, left_out, faults = Documents([], schema), Counter[tuple[str, str]](), [], []
    for source, folder, reason in expand(sources):
        try:
            if reason:
                left_out.append(f"{source}: left out: {reason}.")
                continue
            own_unit = None if is_table(source) or (len(chosen) > 1 and not folder) else _unit_of(Path(source), unit)
            layout = _UNITS[own_unit] if own_unit else open_table(source, schema).layout
            layouts[str(folder or source_name(source)), layout] += 1
            documents.parts.append((source, own_unit))
        except InputError as error:
            if folder and isinstance(error, NotText):
                left_out.append(f"{source}: left out: not a text file.")
            elif folder and isinstance(error, NoColumn) and not _has_chinese(source):
                left_out.append(f"{source}: left out: it has no text field and no Chinese.")
            else:
                faults.append(str(error))
    for (name, layout), count in layouts.items():
        log.info(f"{name}: {f'{count:,} files of ' * (count > 1)}{layout}.")
    for notice in left_out:
        log.warning(notice)
    if faults:
        raise InputError("\n".join([f"{len(faults)} files cannot be read:"] * (len(faults) > 1) + faults))
    return documents


def in_chunks[Item](
    items: Iterable[Item], characters: Callable[[Item], int], most: int | None = None
) -> Iterator[list[Item]]:
    """Lists that are large enough for array code to pay, and small enough to keep memory flat."""
    chunk: list[Item] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += characters(item) + 16  # so that empty items fill a chunk too
        if size >= (most or CHUNK_CHARACTERS):
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _first_lines(path: Path) -> list[str]:
    lines, size = [], 0
    for _, line in islice(read_lines(path), LINES_TO_JUDGE):
        lines.append(line)
        if (size := size + len(line)) > MAX_LINE_CHARACTERS:
            break
    return lines


def _has_chinese(source: str) -> bool:
    try:
        return any("\\u" in line or han_count([line]) for line in _first_lines(Path(source)))
    except InputError:  # a binary table, or a line too long for notes
        return True


def _text_of(row: Row) -> str:
    if row.is_empty:
        return ""
    if row.problem or "text" not in row.fields:
        raise InputError(f"{row.where}: {row.problem or 'the text field is missing'}. Correct or remove the row.")
    text = row.fields["text"] or ""
    if isinstance(text, list) and all(isinstance(part, str) for part in text):
        text = "\n".join(text)
    if not isinstance(text, str):
        raise InputError(f"{row.where}: the text field holds an object. Name a field of text with --text-field.")
    if len(text) > MAX_LINE_CHARACTERS:
        raise InputError(f"{row.where}: the text is over the limit of {MAX_LINE_CHARACTERS:,} characters. Split it.")
    return text


def _unit_of(path: Path, chosen: str) -> str:
    if chosen != "auto":
        return chosen
    lines = _first_lines(path)
    if not (texts := [line for line in lines if line.strip()]):
        return "line"
    if texts[0].startswith("<doc "):
        return "wiki"
    blocks = sum(is_text for is_text, _ in groupby(lines, key=lambda line: bool(line.strip())))
    regular = blocks > MANY_BLANKS and len(texts) < 500 * blocks and sum(map(len, texts)) < SHORT_LINE * len(texts)
    return "paragraph" if regular or (blocks > 1 and len(texts) <= FEW_LINES * blocks) else "line"


def _plain_documents(path: Path, unit: str) -> Iterator[str]:
    document: list[str] = []
    size = 0
    for _, line in read_lines(path):
        is_tag = unit == "wiki" and line.startswith(("<doc ", "</doc>"))
        is_break = is_tag or unit == "line" or (unit == "paragraph" and not line.strip())
        if is_break or size + len(line) > MAX_LINE_CHARACTERS:
            yield "".join(document).strip()
            document, size = [], 0
        if not is_tag:
            document.append(html.unescape(line) if unit == "wiki" else line)
            size += len(line)
    yield "".join(document).strip()
