"""Printing results: JSON for a pipe or a file, and a short table for a terminal."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, zip_longest
from typing import Any

from stylebert.console import is_main_process
from stylebert.files import to_json

LONGEST_CELL = 200
ROWS_AT_ONCE = 200
SHOWN_ITEMS = 5
_DETAILS = ("head_span", "tail_span", "steps_per_epoch", "rates", "metric")  # these are in the JSON alone


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def text(cell: str) -> Text:
        """Brackets in the input are not markup, and its control characters are not commands."""
        return Text(_printable(cell))

    columns = [Column(text(name), overflow="fold") for name in header]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_header=any(header), show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(text, row))
    Console(highlight=False).print(table)


def _short(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: ""}[value]
    if isinstance(value, int | float):
        return (
            f"{value:,}" if isinstance(value, int) else f"{value:.3f}" if not 0 < abs(value) < 1e-3 else f"{value:.2g}"
        )
    if isinstance(value, dict):
        if "candidates" in value:  # a mask
            return ", ".join(f"{one['token']} {one['probability']:.2f}" for one in value["candidates"])
        if {"head", "relation", "tail"} <= value.keys():  # a triple
            return f"({value['head']}, {value['relation']}, {value['tail']})"
        if {"text", "label"} <= value.keys():  # an entity
            return f"{value['text']} ({value['label']})"
        return ", ".join(f"{name} {_short(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return "; ".join(map(_short, value))
    if hasattr(value, "tolist"):  # a vector
        return f"{_short(value[:3].tolist())}; ... ({len(value)} numbers)"
    return str(value)


def print_result(result: dict[str, Any]) -> None:
    """What a command returns. The learning curve stays in the run's result.json."""
    result = {name: value for name, value in result.items() if name != "evaluations"}
    if not is_main_process():
        return
    if not sys.stdout.isatty():
        print(to_json(result))
        return
    if isinstance(result.get("rows"), list):
        _print_study(result.pop("rows"))
    if "channels" in result:
        _print_worth(result.pop("channels"))
    _print_table(["", ""], ([name, _short(value)] for name, value in result.items() if name not in _DETAILS))


def _print_study(variants: list[dict[str, Any]]) -> None:
    lines: list[list[str]] = []
    for name in dict.fromkeys(name for row in variants for name in row["metrics"]):
        if name == "accuracy" or name.startswith("loss_"):  # these are in the report
            continue
        own = [(row["variant"], row["metrics"][name]) for row in variants if name in row["metrics"]]
        for place, (variant, metric) in enumerate(own):
            mean = _short(metric["mean"]) + ("" if metric["spread"] is None else f" ± {metric['spread']:.3f}")
            lines.append([name * (place == 0), variant, mean, _with_interval(metric["difference"], metric)])
    _print_table(["", "variant", "mean ± sd", "difference [95%]"], lines)
    print()


def _print_worth(worth: dict[str, Any]) -> None:
    lines = []
    for kind, found in worth["on"].items():
        about = [kind, f"{found['count']:,} {worth['unit']}", f"{worth['metric']} {found['score']:.3f}"]
        rows = [
            [channel, _with_interval(ways["averaged"]["worth"], ways["averaged"]), f"{ways['zeroed']['worth']:+.3f}"]
            for channel, ways in found["without"].items()
        ]
        lines += [[fact, *row] for fact, row in zip_longest(about, rows, fillvalue="")]
    _print_table(["on", "channel", "lost if averaged [95%]", "if zeroed"], lines)
    print(f"\nshare of the embedding: {', '.join(f'{name} {share:.1%}' for name, share in worth['shares'].items())}\n")


def _with_interval(value: float | None, bounds: dict[str, Any]) -> str:
    interval = "" if bounds["low"] is None else f" [{bounds['low']:+.3f}, {bounds['high']:+.3f}]"
    return "" if value is None else f"{value:+.3f}{interval}"


def print_rows(rows: Iterator[dict[str, Any]], as_json: bool = False, most: int | None = None) -> None:
    """A terminal gets `most` rows, and the count of the rest."""
    if as_json or not sys.stdout.isatty():
        for row in rows:
            print(to_json(row))
        return
    while part := [_brief(row) for row in islice(rows, most or ROWS_AT_ONCE)]:
        names = list(dict.fromkeys(name for row in sorted(part, key=lambda row: "error" in row) for name in row))
        _print_table(names, ([row.get(name, "") for name in names] for row in part))
        if most and (rest := sum(1 for _ in rows)):
            print(f"... and {rest:,} more rows. --json prints them all.")


def _brief(row: dict[str, Any]) -> dict[str, str]:
    row = {name: value for name, value in row.items() if name not in _DETAILS}
    if chances := row.get("probabilities"):
        row.pop("probability", None)
        row["probabilities"] = dict(sorted(chances.items(), key=lambda entry: -entry[1])[:SHOWN_ITEMS])
    if "relation" in row:
        row.pop("label", None)
    cells = {name: _short(value) for name, value in row.items()}
    return {name: cell[:LONGEST_CELL] + "…" * (len(cell) > LONGEST_CELL) for name, cell in cells.items()}


def print_corrections(results: Iterator[dict[str, Any]]) -> None:
    """On a terminal, each corrected text with its changes in colour, and then a line for each."""
    if not sys.stdout.isatty():
        print_rows(results)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False, soft_wrap=True)
    for result in results:
        text, shown, done = _printable(result.get("text", "")), Text(), 0
        for edit in result.get("edits", ()):
            shown.append(text[done : edit["start"]]).append(_printable(edit["to"]), "bold green")
            done = edit["end"]
        console.print(shown.append(text[done:]))
        for edit in result.get("edits", ()):
            change = (_printable(edit["from"]), "red"), " → ", (_printable(edit["to"]), "bold green")
            console.print(
                Text.assemble(f"  {edit['start']}: ", *change, f"  {edit['probability']:.2f}, {edit['reason']}")
            )


def _features(token: dict[str, Any]) -> list[str]:
    return [token["token"], token["pinyin"] or "", token["wubi"] or "", " ".join(token["chaizi"] or ())]


def print_tokens(inspected: Iterable[dict[str, Any]]) -> None:
    for entry in inspected:
        masked = any("shown" in token for token in entry["tokens"])
        rows = []
        for _, group in groupby(entry["tokens"], key=lambda token: token["word"]):
            tokens = list(group)
            word = "".join(filter(str.isprintable, entry["text"][tokens[0]["start"] : tokens[-1]["end"]]))
            for token in tokens:
                cells = [word if token is tokens[0] else "", f"{token['start']}:{token['end']}", *_features(token)]
                if masked:
                    shown = _features(token["shown"])
                    cells += ["yes" * token["target"], " ".join(filter(None, shown)) * (shown != _features(token))]
                rows.append(cells)
        _print_table(["word", "span", "token", "pinyin", "wubi", "chaizi", *(["target", "shown as"] * masked)], rows)
        print()
        if any(token.get("channels") for token in entry["tokens"]):
            _print_table(["token", "channel", "share", "nearest"], _neighbour_rows(entry))
            print()


def _neighbour_rows(entry: dict[str, Any]) -> Iterator[list[str]]:
    for token in entry["tokens"]:
        for place, (name, channel) in enumerate(token["channels"].items()):
            nearest = " ".join(neighbour["token"] for neighbour in channel["neighbours"])
            yield [
                entry["text"][token["start"] : token["end"]] * (place == 0),
                name,
                f"{channel['share']:.1%}",
                nearest,
            ]
