"""A study's tables. None grows wider with the study: more measures or variants add rows."""

from itertools import groupby
from typing import Any

from stylebert.studies.markup import Cell, Table
from stylebert.studies.measures import Measure
from stylebert.studies.statistics import Summary
from stylebert.studies.study import describe

MOST_COLUMNS = 4  # of figures; as many as fit the text of a paper


def _blocks(measures: list[Measure]) -> list[list[Measure]]:
    """A task's measures stay side by side where they fit."""
    blocks: list[list[Measure]] = []
    for _, members in groupby(measures, key=lambda measure: measure.group):
        group = list(members)
        if blocks and len(blocks[-1]) + len(group) <= MOST_COLUMNS:
            blocks[-1] += group
        else:
            blocks += [group[start : start + MOST_COLUMNS] for start in range(0, len(group), MOST_COLUMNS)]
    return blocks


def _mean(measure: Measure, variant: str) -> Cell:
    if not (result := measure.results.get(variant)):
        return Cell("")
    spread = "" if result["spread"] is None else f"± {measure.number(result['spread'])}"
    return Cell(measure.number(result["mean"]), spread, is_bold=variant in measure.best)


def score_tables(summary: Summary, measures: list[Measure]) -> list[Table]:
    """A row for each variant."""
    tables = []
    for block in _blocks(measures):
        groups = [Cell(name, span=len(list(own))) for name, own in groupby(measure.group for measure in block)]
        header = [[Cell(""), *groups], [Cell("variant"), *(Cell(measure.label) for measure in block)]]
        if not any(measure.label for measure in block):
            header = [[Cell("variant"), *groups]]
        names = [row["variant"] for row in summary["rows"] if any(row["variant"] in m.results for m in block)]
        tables.append(Table(header, [[Cell(name), *(_mean(m, name) for m in block)] for name in names]))
    return tables


def difference_tables(measures: list[Measure]) -> list[Table]:
    """One for each group of measures, with a row for each measure and variant."""
    tables = []
    for group, members in groupby(measures, key=lambda measure: measure.group):
        rows = []
        for measure in members:
            compared = [(name, result) for name, result in measure.results.items() if result["difference"] is not None]
            for place, (name, result) in enumerate(compared):
                low, high, detectable = result["low"], result["high"], result.get("detectable")
                verdict = measure.verdict(name)
                interval = "" if low is None else f"[{measure.number(low, '+')}, {measure.number(high, '+')}]"
                difference = Cell(measure.number(result["difference"], "+"), interval, verdict in ("better", "worse"))
                visible = Cell(measure.number(detectable) if detectable else "")
                rows.append([Cell(measure.label * (place == 0)), Cell(name), difference, visible, Cell(verdict)])
        if rows:
            header = [group, "variant", "Δ [95%]", "detectable", "verdict"]
            tables.append(Table([list(map(Cell, header))], rows, text_columns=2))
    return tables


def tuning_tables(summary: Summary) -> list[Table]:
    """Every trial's dev score, with the chosen one in bold."""
    tables: dict[str, Table] = {}
    for run in (run for run in summary["runs"] if run["seed"] == summary["seeds"][0]):
        for tuned in run["tuning"]:
            title = "pretraining" if tuned["task"] is None else tuned["task"]
            header = [Cell(title), Cell("settings"), Cell("held-out loss" if tuned["task"] is None else "dev score")]
            rows = tables.setdefault(title, Table([header], [], text_columns=2)).rows
            name = run["variant"] + (f", fold {tuned['fold']}" if tuned["fold"] else "")
            for place, trial in enumerate(tuned["trials"]):
                cells = describe(trial["settings"]), "diverged" if trial["dev"] is None else f"{trial['dev']:.3f}"
                is_chosen = trial["settings"] == tuned["chosen"]
                rows.append([Cell(name * (place == 0)), *(Cell(text, is_bold=is_chosen) for text in cells)])
    return list(tables.values())


def cost_table(summary: Summary) -> Table:
    def count(value: Any) -> Cell:
        return Cell("" if value is None else f"{round(value):,}")

    pretrains, rows = summary["equal"] is not None, []
    for row in summary["rows"]:
        tokens = [run["tokens"] for run in summary["runs"] if run["variant"] == row["variant"] and "tokens" in run]
        cells = [
            row["parameters"],
            row["tokens_per_second"],
            *[sum(tokens) / len(tokens) if tokens else None] * pretrains,
        ]
        rows.append([Cell(row["variant"]), *map(count, cells)])
    names = ["tokens/s in pretraining", "tokens a run"] if pretrains else ["tokens/s in the first task"]
    return Table([list(map(Cell, ["variant", "parameters", *names]))], rows)
