"""Labelled files: accounting for every row."""

from collections.abc import Sequence
from dataclasses import dataclass

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.tasks.base import Record, Task

SHOWN_ROWS = 10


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
