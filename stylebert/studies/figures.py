"""A study's figures, each as an SVG and a PDF."""

import io
import textwrap
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from stylebert.console import log
from stylebert.inference.report import svg_figure
from stylebert.studies.measures import BY_FREQUENCY, Measure
from stylebert.studies.statistics import Summary

WIDTH = 6.5  # inches: the text of a paper
# Okabe and Ito's colours, which the colour-blind can tell apart. Markers and dashes do that in grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS, DASHES = "osD^vP<X", ("-", "--", "-.", ":")
_CHINESE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "Microsoft YaHei", "PingFang SC")
_CHINESE_FONTS_TOO = ("SimHei", "Heiti SC", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "AR PL UMing CN")


class Figure(NamedTuple):
    svg: bytes
    pdf: bytes


def draw_figures(summary: Summary, measures: list[Measure]) -> dict[str, Figure]:
    """Those that the study has data for, by name."""
    tasks = [measure for measure in measures if measure.task is not None]
    drawings: dict[str, tuple[Callable[[Any], None], float]] = {}
    if tasks:
        panels = [list(own) for _, own in groupby(tasks, key=lambda measure: measure.group)]
        drawings["scores"] = partial(_scores, summary, panels), 0.4 + 2.2 * -(-len(panels) // 2)
    for name, own in {"downstream": tasks, "frequency": [m for m in measures if m.group == BY_FREQUENCY]}.items():
        if points := sum(result["difference"] is not None for m in own for result in m.results.values()):
            drawings[name] = partial(_differences, summary, own), 1.2 + 0.14 * points + 0.14 * len(own)
    if any(run.get("evaluations") for run in summary["runs"]):
        drawings["loss-by-tokens"] = partial(_curves, summary, "tokens", "tokens trained on"), 3.2
        drawings["loss-by-time"] = partial(_curves, summary, "seconds", "seconds of training"), 3.2
    names = [row["variant"] for row in summary["rows"]]
    style = _style("".join(names + [measure.title for measure in measures]))
    legend = 0.07 * sum(len(_wrapped(name).splitlines()) for name in names)
    return {name: _render(draw, height + legend, style) for name, (draw, height) in drawings.items()}


def _style(text: str) -> dict[str, Any]:
    """Publishers want TrueType in a PDF, but matplotlib can embed most Chinese fonts only as Type 3."""
    from matplotlib import font_manager

    fonts, is_chinese = ["DejaVu Sans"], any(character >= "\u2e80" for character in text)
    if is_chinese:
        installed = set(font_manager.get_font_names())
        fonts += [name for name in _CHINESE_FONTS + _CHINESE_FONTS_TOO if name in installed][:1]
        if len(fonts) == 1:
            log.warning("No Chinese font is installed, so the PDF figures lack those characters. The SVGs have them.")
    style = {"font.family": [*fonts, "sans-serif"], "font.size": 8, "pdf.fonttype": 3 if is_chinese else 42}
    return style | {"axes.spines.top": False, "axes.spines.right": False, "grid.alpha": 0.3}


def _render(draw: Callable[[Any], None], height: float, style: Any) -> Figure:
    import matplotlib

    svg, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(style), svg_figure(svg, (WIDTH, height)) as axes:
        figure = axes.figure
        figure.clear()
        figure.set_layout_engine("constrained")
        draw(figure)
        figure.savefig(pdf, format="pdf", bbox_inches="tight")
    return Figure(svg.getvalue(), pdf.getvalue())


def _looks(summary: Summary) -> dict[str, dict[str, str]]:
    """A variant looks the same in every figure."""
    return {
        row["variant"]: {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
        for index, row in enumerate(summary["rows"])
    }


def _wrapped(text: str, width: int = 40) -> str:
    return textwrap.fill("".join(filter(str.isprintable, text)), width, max_lines=3) or " "


def _legend(figure: Any, handles: dict[str, Any]) -> None:
    columns = 4 if max(map(len, handles)) < 18 else 2
    figure.legend(handles.values(), map(_wrapped, handles), loc="outside lower center", ncols=columns, frameon=False)


def _offsets(count: int) -> np.ndarray:
    return 0.7 * (np.arange(count) - (count - 1) / 2) / count


def _scores(summary: Summary, panels: list[list[Measure]], figure: Any) -> None:
    """A panel for each task, with each seed's score beside the mean."""
    looks, handles, columns = _looks(summary), {}, min(len(panels), 2)
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(-(-len(panels) // columns), columns, number)
        for (name, look), offset in zip(looks.items(), _offsets(len(looks))):
            if name not in panel[0].results:  # its settings gave the task another metric
                continue
            runs = [run for run in summary["runs"] if run["variant"] == name]
            values = np.array([[m.scale * run["scores"][m.key]["value"] for m in panel] for run in runs])
            places = np.arange(len(panel)) + offset
            axes.plot(places, values.T, ".", color=look["color"], alpha=0.35, markersize=4)
            (handles[name],) = axes.plot(places, values.mean(axis=0), linestyle="", markersize=5, **look)
        axes.set_xticks(range(len(panel)), [_wrapped(m.label, max(36 // len(panel), 6)) for m in panel])
        axes.set(title=_wrapped(panel[0].group), xlim=(-0.5, len(panel) - 0.5))
        axes.grid(axis="y")
    _legend(figure, handles)


def _differences(summary: Summary, measures: list[Measure], figure: Any) -> None:
    """A line for each measure, with each variant's difference from the control and its interval."""
    axes, handles = figure.subplots(), {}
    looks = {name: look for name, look in _looks(summary).items() if name != summary["control"]}
    for (name, look), offset in zip(looks.items(), _offsets(len(looks))):
        for place, measure in enumerate(measures):
            if (result := measure.results.get(name)) and result["difference"] is not None:
                value = measure.scale * result["difference"]
                margin = None if result["high"] is None else measure.scale * result["high"] - value
                handles[name] = axes.errorbar(value, place + offset, xerr=margin, linestyle="", markersize=4, **look)
    axes.axvline(0, color="grey", linewidth=0.8)
    for place in range(1, len(measures)):
        if measures[place].group != measures[place - 1].group:
            axes.axhline(place - 0.5, color="lightgrey", linewidth=0.5)
    is_task = measures[0].task is not None
    axes.set_yticks(range(len(measures)), [_wrapped(m.title if is_task else m.label, 48) for m in measures])
    label = f"{'score' if is_task else 'loss'} minus that of {summary['control']}"
    axes.set(xlabel=_wrapped(label, 70), ylim=(len(measures) - 0.5, -0.5))
    axes.grid(axis="x")
    _legend(figure, handles)


def _curves(summary: Summary, along: str, label: str, figure: Any) -> None:
    """The mean over seeds, and their range. Runs of unequal length are read off at the first seed's points."""
    axes, handles = figure.subplots(), {}
    for index, (name, look) in enumerate(_looks(summary).items()):
        own = [run["evaluations"] for run in summary["runs"] if run["variant"] == name and run.get("evaluations")]
        curves = [np.array([[point[along], point["loss"]] for point in points]).T for points in own]
        if not curves:
            continue
        if len({curve.shape for curve in curves}) == 1:
            places, losses = np.mean([curve[0] for curve in curves], axis=0), np.array([c[1] for c in curves])
        else:
            places, losses = curves[0][0], np.array([np.interp(curves[0][0], *curve) for curve in curves])
        axes.fill_between(places, losses.min(axis=0), losses.max(axis=0), color=look["color"], alpha=0.15, lw=0)
        dashes = DASHES[index % len(DASHES)]
        (handles[name],) = axes.plot(places, losses.mean(axis=0), linestyle=dashes, markersize=3, **look)
    axes.set(xlabel=label, ylabel="held-out loss")
    axes.grid()
    _legend(figure, handles)
