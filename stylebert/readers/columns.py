"""Which of a file's columns is which."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stylebert.errors import InputError

TEXT_NAMES = (
    "text text_a sentence sentence1 content review comment contents body document doc premise question1 "
    "text1 sent sent1 query title 文本 句子 内容 正文 评论 评论内容 文本内容 句子1 文本1 上句 前句 标题"
)
LABEL_NAMES = "label labels gold_label category class sentiment target tag tags y 标签 类别 分类 情感 类型"
SKIPPED = ("_", "", "-")


def plain(name: object) -> str:
    """A column name without its case, width, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


@dataclass(frozen=True)
class Schema:
    """A task's columns, each with the names that it usually has, most telling first."""

    names: Mapping[str, str]
    required: Sequence[str]
    # From --columns: `text,label` by position, `text=评论` by name, or the file's own names in the task's order.
    chosen: Sequence[str] = ()
    remembered: Sequence[str] = ()  # the --columns of training, tried on a file that cannot be read without

    def _aliases(self, column: str) -> list[str]:
        return [plain(name) for name in (column, *self.names[column].split())]

    def _column_called(self, name: str) -> str | None:
        return next((column for column in self.names if plain(name) in self._aliases(column)), None)

    def by_position(self) -> list[str | None] | None:
        """The column at each position, if --columns lists them so."""
        columns = [None if name in SKIPPED else self._column_called(name) for name in self.chosen]
        known = all(column or name in SKIPPED for column, name in zip(columns, self.chosen))
        return columns if self.chosen and known and not any("=" in name for name in self.chosen) else None

    def _renames(self) -> dict[str, str]:
        if any("=" in name for name in self.chosen):
            pairs = [name.partition("=") for name in self.chosen]
            if unknown := [column for column, _, _ in pairs if not self._column_called(column)]:
                raise InputError(f"--columns: {unknown[0]!r} is not one of this task's: {', '.join(self.names)}.")
            return {str(self._column_called(column)): name for column, _, name in pairs}
        if self.by_position() or not self.chosen:
            return {}
        order = self.required if len(self.chosen) == len(self.required) else list(self.names)
        return dict(zip(order, self.chosen))

    def match(self, header: Iterable[object]) -> dict[str, int]:
        """The position in `header` of each column that it names."""
        cells = [plain(cell) for cell in header]
        renames = self._renames()
        found = {column: cells.index(plain(name)) for column, name in renames.items() if plain(name) in cells}
        for column in self.names:
            free = [name for name in self._aliases(column) if name in cells and cells.index(name) not in found.values()]
            if column not in renames and free:
                found[column] = cells.index(free[0])
        return found

    def lacking(self, found: Mapping[str, int]) -> list[str]:
        return [column for column in (*self.required, *self._renames()) if column not in found]
