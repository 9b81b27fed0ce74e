"""A study's results as JSON, CSV, Markdown, LaTeX and one HTML page."""

import base64
import csv
import html
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from stylebert.files import as_spreadsheet_text, write_atomically, write_json
from stylebert.inference.held_out import FREQUENCY_BANDS
from stylebert.inference.report import svg_figure

Summary = dict[str, Any]
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"} | {mark: f"${mark}$" for mark in "<>|"} | {"[": "{[}", "]": "{]}"}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { padding: .3em .8em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
img { max-width: 100% }
"""


def write_reports(out: Path, summary: Summary) -> None:
    names = list(summary["rows"][0]["metrics"])
    bands = [name for name in names if name.removeprefix("loss_") in FREQUENCY_BANDS]
    main = _table(summary, [name for name in names if name not in (*bands, "accuracy")], costs=True)
    by_band = _table(summary, bands, costs=False)
    write_json(out / "results.json", summary)
    write_atomically(out / "results.csv", _csv(summary))
    write_atomically(
        out / "table.md", f"{_caption(summary, _markdown_text)}\n\n{_markdown(main)}\n{_markdown(by_band)}"
    )
    write_atomically(out / "table.tex", _latex(main))
    write_atomically(out / "report.html", _page(summary, main, by_band, bands))


def _caption(summary: Summary, escape: Callable[[str], str]) -> str:
    return (
        f"{summary['tokens']:,} tokens a run, {len(summary['seeds'])} seed(s). Mean ± standard deviation. "
        f"Δ is the paired difference from {escape(summary['control'])} with its 95% interval; "
        "an interval that includes 0 shows no effect."
    )


def _table(summary: Summary, metrics: list[str], costs: bool) -> list[list[str]]:
    header = ["variant", *(title for name in metrics for title in (name.replace("loss_", ""), "Δ"))]
    table = [header + ["parameters", "tokens/s"] * costs]
    for row in summary["rows"]:
        cells = [row["variant"]]
        for value in (row["metrics"][name] for name in metrics):
            cells.append(f"{value['mean']:.3f}" + ("" if value["spread"] is None else f" ± {value['spread']:.3f}"))
            interval = "" if value["low"] is None else f" [{value['low']:+.3f}, {value['high']:+.3f}]"
            cells.append("" if value["difference"] is None else f"{value['difference']:+.3f}{interval}")
        table.append(cells + [f"{row['parameters']:,}", f"{row['tokens_per_second']:,}"] * costs)
    return table


def _csv(summary: Summary) -> str:
    content = io.StringIO("\ufeff")
    content.seek(1)  # after the mark by which Excel knows UTF-8
    writer = csv.writer(content)
    writer.writerow(
        ["variant", "metric", "mean", "spread", "difference", "low", "high", "parameters", "tokens_per_second"]
    )
    for row in summary["rows"]:
        for name, value in row["metrics"].items():
            writer.writerow(
                [
                    *map(as_spreadsheet_text, (row["variant"], name)),
                    *value.values(),
                    row["parameters"],
                    row["tokens_per_second"],
                ]
            )
    return content.getvalue()


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_|<>&!]|\](?=\()", r"\\\g<0>", " ".join(text.split()))


def _markdown(table: list[list[str]]) -> str:
    header, *rows = (f"| {' | '.join(map(_markdown_text, row))} |\n" for row in table)
    return header + "|---" + "|--:" * (len(table[0]) - 1) + "|\n" + "".join(rows)


def _latex(table: list[list[str]]) -> str:
    header, *rows = (" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + " \\\\\n" for row in table)
    columns = "l" + "r" * (len(table[0]) - 1)
    return f"\\begin{{tabular}}{{{columns}}}\n\\hline\n{header}\\hline\n{''.join(rows)}\\hline\n\\end{{tabular}}\n"


def _html_table(table: list[list[str]]) -> str:
    rows = (
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        for row, tag in zip(table, ["th"] + ["td"] * len(table))
    )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _plot(summary: Summary, draw: Callable[[Any, int, dict[str, Any]], Any], **labels: Any) -> str:
    """`draw` adds one variant to the axes and returns its legend handle."""
    content = io.BytesIO()
    with svg_figure(content, (8, 4)) as axes:
        handles = [draw(axes, index, row) for index, row in enumerate(summary["rows"])]
        axes.legend(
            handles, [row["variant"] for row in summary["rows"]], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        axes.set(**labels)
        axes.grid(alpha=0.3)
    image = base64.b64encode(content.getvalue()).decode()
    return f'<img alt="{labels["ylabel"]}" src="data:image/svg+xml;base64,{image}">'


def _page(summary: Summary, main: list[list[str]], by_band: list[list[str]], bands: list[str]) -> str:
    def curve(axes: Any, index: int, row: dict[str, Any]) -> Any:
        own = [run["evaluations"] for run in summary["runs"] if run["variant"] == row["variant"]]
        tokens, losses = (
            [point["tokens"] for point in own[0]],
            np.array([[p["loss"] for p in points] for points in own]),
        )
        axes.fill_between(tokens, losses.min(axis=0), losses.max(axis=0), color=f"C{index}", alpha=0.15)
        return axes.plot(tokens, losses.mean(axis=0), color=f"C{index}", marker=".")[0]

    def differences(axes: Any, index: int, row: dict[str, Any]) -> Any:
        if row["variant"] == summary["control"]:
            return axes.axhline(0, color=f"C{index}")
        values = [row["metrics"][band] for band in bands]
        places = np.arange(len(bands)) + 0.6 * (index / len(summary["rows"]) - 0.5)
        margins = [0 if value["high"] is None else value["high"] - value["difference"] for value in values]
        return axes.errorbar(places, [value["difference"] for value in values], margins, fmt="o", color=f"C{index}")

    ticks = {"xticks": range(len(bands)), "xticklabels": [band.removeprefix("loss_") for band in bands]}
    limits = ", ".join(f"{band} from {low:,}" for band, (low, _) in FREQUENCY_BANDS.items())
    title = html.escape(summary["title"])
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1><p>{_caption(summary, html.escape)}</p>{_html_table(main)}
<h2>Held-out loss</h2><p>The mean over seeds, and their range.</p>
{_plot(summary, curve, xlabel="tokens", ylabel="loss")}
<h2>Loss by character frequency</h2><p>By occurrences in a million training tokens: {limits}.</p>
{_plot(summary, differences, ylabel="loss minus that of the control", **ticks)}{_html_table(by_band)}
</html>
"""
