"""Labelled files: accounting for every row, and splitting off dev data."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.tasks.task import Record, Task

SHOWN_ROWS = 10
MAX_SPLIT_ROWS = 10_000


@dataclass
class Labelled:
    usable: list[Record]
    unusable: list[Record]

    @classmethod
    def read(cls, task: Task, source: str, columns: Sequence[str] | None) -> "Labelled":
        records = list(task.read(source, columns, labelled=True))
        data = cls([r for r in records if not r.problem], [r for r in records if r.problem])
        if not records:
            raise InputError(f"{source}: the file has no rows of data.")
        if len(data.unusable) > len(data.usable):
            first = data.unusable[0]
            raise InputError(
                f"{first.where}: {first.problem}. {len(data.unusable):,} of {len(records):,} rows cannot be used, "
                "so check the file's layout and --columns."
            )
        return data

    def flagged(self) -> list[dict[str, str | bool]]:
        skipped = [{"where": r.where, "used": False, "reason": str(r.problem)} for r in self.unusable]
        return [*skipped, *({"where": r.where, "used": True, "reason": r.note} for r in self.usable if r.note)]  # type: ignore[list-item]

    def warn(self, full_list: str | None = None) -> None:
        """Names every skipped or repaired row, or the first few if there is a full list elsewhere."""
        rows = self.flagged()
        for row in rows[: SHOWN_ROWS if full_list else None]:
            log.warning(f"{row['where']}: {'' if row['used'] else 'skipped: '}{row['reason']}")
        if full_list and len(rows) > SHOWN_ROWS:
            log.warning(f"... and {len(rows) - SHOWN_ROWS:,} more, all listed in {full_list}")


def split(records: list[Record], share: float, seed: int) -> tuple[list[Record], list[Record]]:
    """Train and dev. Rows of one text stay together, and no label is moved to dev entirely."""
    groups = defaultdict(list)
    remaining: dict[str, int] = defaultdict(int)
    for record in records:
        groups[(record.group or record.texts[0]).strip()].append(record)
        remaining[_kind(record)] += 1
    wanted = min(max(1, round(share * len(records))), MAX_SPLIT_ROWS)
    held: set[int] = set()
    for group in random.Random(seed).sample(list(groups.values()), len(groups)):
        kinds = [_kind(record) for record in group]
        if len(held) < wanted and all(remaining[kind] > kinds.count(kind) for kind in set(kinds)):
            held.update(map(id, group))
            for kind in kinds:
                remaining[kind] -= 1
    return [r for r in records if id(r) not in held], [r for r in records if id(r) in held]


def _kind(record: Record) -> str:
    return record.label if isinstance(record.label, str) else ""


def count_shared(train: list[Record], dev: list[Record]) -> int:
    """How many dev rows have the same input as a training row."""
    seen = {tuple(text.strip() for text in record.texts) for record in train}
    return sum(tuple(text.strip() for text in record.texts) in seen for record in dev)
