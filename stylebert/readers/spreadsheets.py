"""Workbooks: which sheets hold the data."""

from itertools import chain
from pathlib import Path

from stylebert.errors import InputError
from stylebert.files import format_suffix
from stylebert.readers.columns import Schema, listed
from stylebert.readers.delimited import Cells
from stylebert.readers.grids import filled, find_header, grid_table, width_of
from stylebert.readers.rows import SAMPLE_ROWS, Table, as_text

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


def split_sheets(source: str) -> tuple[Path, str | None]:
    """`book.xlsx:train` stands for a sheet of `book.xlsx`. No sheet's name has a colon."""
    book, _, sheets = source.rpartition(":")
    return (Path(book), sheets) if format_suffix(Path(book)) in SPREADSHEETS else (Path(source), None)


def _grids(path: Path) -> dict[str, list[Cells]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        return {sheet.name: list(enumerate(as_text(sheet.to_python(skip_empty_area=False)), 1)) for sheet in sheets}
    except CalamineError as error:
        raise InputError(f"{path}: not a readable spreadsheet ({error}). Save it again.") from None


def spreadsheet_table(source: str, schema: Schema) -> Table:
    path, wanted = split_sheets(source)
    grids = _grids(path)
    used = [name for name, grid in grids.items() if filled(grid)] or list(grids)[:1]
    if wanted is None:
        # A sheet of notes is narrower than the data.
        wide = [name for name in used if any(width_of(cells) >= len(schema.needed) for _, cells in grids[name])]
        if len(chosen := wide or used[:1]) > 1:
            raise InputError(
                f"{path}: several sheets could hold the data ({listed(chosen)}). In the flag that names the file "
                f"(--train, --data, ...), add the sheets to read, like '{path}:{chosen[0]}' or "
                f"'{path}:{','.join(chosen[:2])}'."
            )
    else:
        chosen = [wanted] if wanted in grids else [name.strip() for name in wanted.split(",")]
        if unknown := [name for name in chosen if name not in grids]:
            raise InputError(f"{path}: no sheet is called {unknown[0]!r}. Choose from {listed(grids)}.")
    header = find_header(grids[chosen[0]][:SAMPLE_ROWS], schema)
    tables = []
    for name in chosen:
        grid = grids[name]
        if header and not schema.positions and not find_header(grid[:SAMPLE_ROWS], schema):
            raise InputError(f"{path}: the sheet {name!r} has no header. Add one, or list the columns with --columns.")
        tables.append(grid_table(f"{path}:{name}" if len(used) > 1 else str(path), f"sheet {name}", iter(grid), schema))
    others = [name for name in used if name not in chosen]
    layout = "; ".join([*(table.layout for table in tables), *[f"sheets left out: {listed(others)}"] * bool(others)])
    return Table(layout, chain.from_iterable(table.rows for table in tables))
