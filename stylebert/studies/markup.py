"""Tables as Markdown, LaTeX and HTML. A user's names stay text in each."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple


class Cell(NamedTuple):
    text: str
    aside: str = ""  # in smaller type, such as a spread
    is_bold: bool = False
    span: int = 1


class Table(NamedTuple):
    header: list[list[Cell]]
    rows: list[list[Cell]]
    text_columns: int = 1  # these come first, and are aligned left


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_|<>&!]|\](?=\()", r"\\\g<0>", " ".join(text.split()))


def markdown(table: Table) -> str:
    def shown(cell: Cell) -> str:
        text = f"**{markdown_text(cell.text)}**" if cell.is_bold else markdown_text(cell.text)
        return f"{text} {markdown_text(cell.aside)}".strip()

    levels = ([cell.text for cell in row for _ in range(cell.span)] for row in table.header)
    header = [Cell(", ".join(filter(None, parts))) for parts in zip(*levels)]
    first, *rows = (f"| {' | '.join(map(shown, row))} |\n" for row in (header, *table.rows))
    return first + "|---" * table.text_columns + "|--:" * (len(header) - table.text_columns) + "|\n" + "".join(rows)


_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"±": r"$\pm$", "Δ": r"$\Delta$", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"} | {mark: f"${mark}$" for mark in "<>|"}


def _latex_text(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    return re.sub(r"(?<![\w=-])-(?=\d)", "$-$", escaped)


def _latex_row(row: list[Cell]) -> str:
    def shown(cell: Cell) -> str:
        text = f"\\textbf{{{_latex_text(cell.text)}}}" if cell.is_bold else _latex_text(cell.text)
        text += f"\\,{{\\scriptsize {_latex_text(cell.aside)}}}" * bool(cell.aside)
        return f"\\multicolumn{{{cell.span}}}{{c}}{{{text}}}" if cell.span > 1 else text

    return " & ".join(map(shown, row)) + " \\\\\n"


def latex(tables: Sequence[Table]) -> str:
    """One booktabs `tabular`, with the tables one above the other."""
    if not tables:
        return "% The study has nothing for this table.\n"
    parts = []
    for table in tables:
        *groups, names = table.header
        head, column = "".join(map(_latex_row, groups)), 1
        for cell in groups[0] if groups else ():
            head += f"\\cmidrule(lr){{{column}-{column + cell.span - 1}}}\n" * bool(cell.text)
            column += cell.span
        parts.append(head + _latex_row(names) + "\\midrule\n" + "".join(map(_latex_row, table.rows)))
    left, width = tables[0].text_columns, max(len(table.header[-1]) for table in tables)
    body = "\\midrule\n".join(parts)
    needs = "% Needs \\usepackage{booktabs}" + (".\n" if body.isascii() else ", and ctex for Chinese.\n")
    columns = "@{}" + "l" * left + "r" * (width - left) + "@{}"
    return f"{needs}\\begin{{tabular}}{{{columns}}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}\n"


def html_table(tables: Sequence[Table]) -> str:
    """One table, with the tables one above the other."""

    def line(row: list[Cell], tag: str, text_columns: int) -> str:
        cells = []
        for place, cell in enumerate(row):
            text = f"<b>{html.escape(cell.text)}</b>" if cell.is_bold else html.escape(cell.text)
            aside = f" <small>{html.escape(cell.aside)}</small>" * bool(cell.aside)
            kind = "text" if place < text_columns else "group" if cell.span > 1 else "figure"
            cells.append(f'<{tag} class="{kind}" colspan="{cell.span}">{text}{aside}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"

    bodies = (
        "".join(
            line(row, tag, table.text_columns)
            for tag, rows in (("th", table.header), ("td", table.rows))
            for row in rows
        )
        for table in tables
    )
    return f"<table>{''.join(f'<tbody>{body}</tbody>' for body in bodies)}</table>" if tables else ""
