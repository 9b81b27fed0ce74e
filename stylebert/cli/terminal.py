"""Tables for the terminal."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def _features(token: dict[str, Any]) -> list[str]:
    return [token["token"], token["pinyin"] or "", token["wubi"] or "", " ".join(token["chaizi"] or ())]


def print_tokens(inspected: Iterable[dict[str, Any]]) -> None:
    console = Console()
    for entry in inspected:
        masked = any("shown" in token for token in entry["tokens"])
        columns = ["word", "span", "token", "pinyin", "wubi", "chaizi", *(["target", "shown as"] * masked)]
        table = Table(*columns, box=box.SIMPLE_HEAD)
        for _, group in groupby(entry["tokens"], key=lambda token: token["word"]):
            tokens = list(group)
            word = "".join(filter(str.isprintable, entry["text"][tokens[0]["start"] : tokens[-1]["end"]]))
            for token in tokens:
                cells = [word if token is tokens[0] else "", f"{token['start']}:{token['end']}", *_features(token)]
                if masked:
                    shown = _features(token["shown"])
                    cells += ["yes" * token["target"], " ".join(filter(None, shown)) * (shown != _features(token))]
                table.add_row(*map(Text, cells))  # Text: brackets in the input are not markup
        console.print(table)
