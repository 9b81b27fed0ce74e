"""Which of a file's columns is which: what the user said, or else what the names say."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from stylebert.errors import InputError

TEXT_NAMES = (
    "text text_a sentence sentence1 content review comment contents body document doc premise question1 text1 "
    "sent sent1 文本 句子 内容 正文 评论 评论内容 文本内容 句子1 文本1 上句 前句 data query title 标题"
)
LABEL_NAMES = "label labels gold_label category class sentiment target tag tags y choices 标签 类别 分类 情感 类型"
SKIPPED = ("_", "", "-")
# Names that suggest a part of the input, such as a heading or one side of a pair.
_PARTIAL = re.compile(r"query|title|标题|data|premise|上句|前句|.+1")
_HAN = re.compile(r"[\u3400-\u9fff]")


class NoColumn(InputError):
    """A file lacks a column that is needed."""


def plain(name: object) -> str:
    """A column name without its case, width, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def han_count(values: Iterable[Any]) -> int:
    """How much Chinese text some cells hold."""
    return sum(len(_HAN.findall(value if isinstance(value, str) else repr(value))) for value in values)


def listed(names: Iterable[object], most: int = 12) -> str:
    shown = [" ".join(str(name).split())[:30] for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


@dataclass(frozen=True)
class Schema:
    """What a task needs of a file, and what the user said about the file."""

    names: Mapping[str, str]  # each column's usual names, the most telling first. The first column is the text
    required: Sequence[str]
    chosen: Sequence[str] = ()  # --columns: `text,label` by position, `text=评论` by name, or the file's own names
    separator: str | None = None
    remembered: bool = False  # whether `chosen` and `separator` were given for the training file, not for this one
    nested: Collection[str] = ()  # required columns that may be missing, as another can hold them
    label: str = "label"
    known_labels: Collection[str] = ()
    flag: str = "--columns {column}={name}"  # how the user names a column

    @cached_property
    def _aliases(self) -> dict[str, list[str]]:
        return {column: [plain(name) for name in (column, *names.split())] for column, names in self.names.items()}

    @property
    def text(self) -> str:
        return next(iter(self.names))

    @property
    def needed(self) -> list[str]:
        return [column for column in self.required if column not in self.nested]

    def column_called(self, name: object) -> str | None:
        wanted = plain(name)
        return next((column for column, aliases in self._aliases.items() if wanted in aliases), None)

    @cached_property
    def positions(self) -> list[str | None]:
        """The column at each position, if --columns can be read as such a list."""
        columns = [None if name in SKIPPED else self.column_called(name) for name in self.chosen]
        named = [column for column, name in zip(columns, self.chosen) if name not in SKIPPED]
        is_list = all(named) and len(set(named)) == len(named) and not any("=" in name for name in self.chosen)
        return columns if is_list else []

    def without_label(self) -> "Schema":
        return replace(self, chosen=[name for name, column in zip(self.chosen, self.positions) if column != self.label])

    @cached_property
    def renames(self) -> dict[str, str]:
        """The name that the user gave for each column."""
        if self.positions:
            return {column: name for column, name in zip(self.positions, self.chosen) if column}
        if any("=" in name for name in self.chosen):
            pairs = [name.partition("=") for name in self.chosen]
            if unknown := [column for column, equals, _ in pairs if not (equals and self.column_called(column))]:
                raise InputError(f"--columns: write COLUMN=NAME, not {unknown[0]!r}. Columns: {listed(self.names)}.")
            return {str(self.column_called(column)): name.strip() for column, _, name in pairs}
        # The file's own names, in the task's order. One more than is needed names the label, as it did in training.
        wanted = list(dict.fromkeys([*self.required, self.label, *self.names]))
        wanted = wanted[: max(len(self.chosen), len(self.required))]
        if len(wanted) < len(self.chosen) or set(self.chosen) & set(SKIPPED):
            raise InputError(f"--columns: use this task's columns ({listed(self.names)}), or COLUMN=NAME.")
        return dict(zip((column for column in self.names if column in wanted), self.chosen))

    def match(self, header: Iterable[object]) -> dict[str, int]:
        """The position in `header` of each column that it has."""
        typed = [str(cell).strip() for cell in header]
        cells = [plain(cell) for cell in typed]
        found = {
            column: typed.index(name) if name in typed else cells.index(plain(name))
            for column, name in self.renames.items()
            if name not in SKIPPED and (name in typed or plain(name) in filter(None, cells))
        }
        for column, aliases in self._aliases.items():
            if self.positions and not self.remembered:
                aliases = aliases if column in self.renames else []
            elif column in self.renames and not self.positions:
                # Another name may be the very column that the user passed over in training.
                aliases = aliases[:1] if self.remembered and self.renames[column] not in SKIPPED else []
            free = (cells.index(name) for name in aliases if name in cells and cells.index(name) not in found.values())
            if column not in found and (at := next(free, None)) is not None:
                found[column] = at
        return found

    def lacking(self, found: Collection[str]) -> list[str]:
        asked = [] if self.remembered or self.positions else [c for c, n in self.renames.items() if n not in SKIPPED]
        return [column for column in (*self.needed, *asked) if column not in found]

    def no_column(self, where: str, header: Sequence[object]) -> NoColumn:
        column = self.lacking(self.match(header))[0]
        name = column if self.positions else self.renames.get(column, column)
        trained = " The model was trained on that column." * (self.remembered and name != column)
        remedy = f"Name it with {self.flag.format(column=column, name='NAME')}"
        if self.flag.startswith("--columns"):
            example = ",".join(self.required)
            remedy += f" or, if the file has no header, list its columns in order, like --columns {example}"
        return NoColumn(f"{where}: no {name!r} column among: {listed(header)}.{trained} {remedy}.")

    def refuse_doubt(self, where: str, header: Sequence[object], sample: Sequence[Sequence[Any]]) -> None:
        """Stops if a column that would be left out could as well be the data, and the user has not said which is."""
        found = self.match(header)
        unused = [at for at in range(len(header)) if at not in found.values()]

        def text_in(at: int) -> int:
            return han_count(row[at] for row in sample if at < len(row))

        for column, at in found.items():
            name = plain(header[at])
            is_settled = name in (plain(column), plain(self.renames.get(column, column)))
            if is_settled or (column == self.label and column not in self.required):
                continue
            rivals = [other for other in unused if self.column_called(header[other]) == column]
            if column == self.text:
                is_part = _PARTIAL.fullmatch(name) and "text_b" not in found
                rivals = [other for other in (unused if is_part else rivals) if 2 * text_in(other) > text_in(at)]
            if rivals := [other for other in rivals if any(other < len(row) and row[other] for row in sample)]:
                names = header[at], header[max(rivals, key=text_in)]
                flags = [self.flag.format(column=column, name=name) for name in names]
                if column == "text" and "text_b" in self.names:
                    flags.append(f"for pairs, --columns text={names[0]},text_b={names[1]}")
                raise InputError(
                    f"{where}: the {column} could be in {names[0]!r} or in {names[1]!r}. Say which: {'; '.join(flags)}"
                )


def describe_columns(header: Sequence[object], found: Mapping[str, int]) -> str:
    used = ", ".join(column if header[at] == column else f"{column} = {header[at]}" for column, at in found.items())
    unused = [name for at, name in enumerate(header) if at not in found.values() and str(name).strip()]
    return f"using {used}" + f"; left out: {listed(unused)}" * bool(unused)
