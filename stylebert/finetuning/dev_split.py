"""Setting dev rows aside."""

import random
from collections import defaultdict

from stylebert.tasks.base import Record

MAX_SPLIT_ROWS = 10_000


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
