"""Folders of data: which files count, and a folder for each class."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from stylebert.errors import InputError
from stylebert.files import MAX_LINE_CHARACTERS, format_suffix, read_lines
from stylebert.readers.columns import listed
from stylebert.readers.rows import Row, Table

_NOT_DATA = {
    "hidden": r"\..*",
    "a README or licence": r"(readme([._-](zh|en|cn|zh[_-]cn))?|licen[cs]e|copying|notice)(\.(md|txt|rst))?",
    "a system file": r"thumbs\.db|desktop\.ini|__macosx|_success|~\$.*",
}
_SPLITS = {"train", "training", "dev", "val", "valid", "validation", "test", "testing"}
# Files that mark a folder as one that StyleBERT wrote.
_OUTPUT_MARKERS = [
    ("run.json", "recipe.yaml"),
    ("run.json", ".lock"),
    ("lexicon.json", "tokenizer.json"),
    ("preparing.txt",),
]


def is_output(path: Path) -> bool:
    return any(all((path / name).exists() for name in names) for names in _OUTPUT_MARKERS)


def walk(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """The files under a folder in name order, each with the reason why it is not data, if there is one."""
    for entry in sorted(folder.iterdir()):
        reason = next((why for why, names in _NOT_DATA.items() if re.fullmatch(names, entry.name.lower())), None)
        if entry.is_dir() and not reason:
            if is_output(entry):
                reason = "written by StyleBERT"
            elif folder.resolve().is_relative_to(entry.resolve()):
                reason = "a link to a folder above it"
            else:
                yield from walk(entry)
                continue
        yield entry, reason


def class_folder_table(folder: Path, labelled: bool, table_suffixes: Collection[str]) -> Table:
    """Each file is a text, and the subfolder that it is in is its label."""
    entries = [(path.relative_to(folder), reason) for path, reason in walk(folder)]
    files = [path for path, reason in entries if not reason and (len(path.parts) > 1 or not labelled)]
    if not files:
        raise InputError(
            f"{folder}: no texts found. Give a file, or a folder with a subfolder of texts for each label."
        )
    if table := next((path for path in files if format_suffix(path) in table_suffixes), None):
        raise InputError(f"{folder}: it holds tables such as {table}, not a text in each file. Give one of them.")
    if labelled and {path.parts[0].lower() for path in files} <= _SPLITS:
        raise InputError(
            f"{folder}: its subfolders are splits, not labels. Give one, like {folder / files[0].parts[0]}."
        )
    unused = sorted({path for path, _ in entries} - set(files))
    layout = f"{len(files):,} files of a text each" + ", labelled by their folders" * labelled
    return Table(layout + f"; left out: {listed(unused)}" * bool(unused), (_text_row(folder, path) for path in files))


def _text_row(folder: Path, path: Path) -> Row:
    where = str(folder / path)
    if (folder / path).stat().st_size > 4 * MAX_LINE_CHARACTERS:
        return Row(where, {}, f"the text is over the limit of {MAX_LINE_CHARACTERS:,} characters")
    try:
        text = "".join(line for _, line in read_lines(folder / path)).strip()
    except InputError as error:
        return Row(where, {}, str(error).removeprefix(where).lstrip(": "))
    return Row(where, {"text": text, "label": path.parts[0]}, None, {"file": str(path), "text": text})
