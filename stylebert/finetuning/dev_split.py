"""Setting dev rows aside."""

import random
from collections import Counter, defaultdict
from typing import Any

from stylebert.tasks.base import Record

MAX_SPLIT_ROWS = 10_000


def split(
    records: list[Record], share: float, format_1_seed: int | None = None, has_classes: bool = True
) -> tuple[list[Record], list[Record]]:
    """Train and dev, with each label in proportion. Rows of one text stay together, and no label leaves train.

    The rows depend on the data alone. A run begun in format 1 drew them by its seed, with no regard to proportion.
    """
    stratified = format_1_seed is None
    strata = _strata(records) if stratified else [r.label if isinstance(r.label, str) else "" for r in records]
    strata = strata if has_classes else [""] * len(records)
    groups = defaultdict(list)
    for index, record in enumerate(records):
        groups[(record.group or record.texts[0]).strip()].append(index)
    sizes, wanted = Counter(strata), min(max(1, round(share * len(records))), MAX_SPLIT_ROWS)
    quotas, taken = _quotas(sizes, wanted), Counter[str]()
    held: set[int] = set()
    order = random.Random(format_1_seed or 0).sample(list(groups.values()), len(groups))
    for keeps_quotas in (True, False) if stratified else (False,):  # the second round makes up any shortfall
        for group in order:
            if len(held) >= wanted:
                break
            own = Counter(strata[index] for index in group)
            fits = not keeps_quotas or all(taken[name] + count <= quotas[name] for name, count in own.items())
            if fits and group[0] not in held and all(taken[name] + count < sizes[name] for name, count in own.items()):
                held.update(group)
                taken.update(own)
    return [r for index, r in enumerate(records) if index not in held], [records[index] for index in sorted(held)]


def _kind(item: Any) -> Any:
    """Of an entity, a triple or a label."""
    return item[-1] if isinstance(item, tuple) else item.get("relation") if isinstance(item, dict) else item


def _strata(records: list[Record]) -> list[str]:
    """Each row's label or, of several labels or types of entity, the rarest. Answers to questions are no labels."""

    def names(record: Record) -> list[str]:
        if isinstance(record.label, str):
            return [record.label]
        if not isinstance(record.label, list) or record.spans or not record.learnable:
            return []
        return [str(_kind(item)) for item in record.label]

    counts = Counter(name for record in records for name in names(record))
    return [min(names(record), key=counts.__getitem__, default="") for record in records]


def _quotas(sizes: Counter[str], wanted: int) -> dict[str, int]:
    """By largest remainder."""
    total = sizes.total()
    quotas = {name: size * wanted // total for name, size in sizes.items()}
    for name in sorted(sizes, key=lambda name: -(sizes[name] * wanted % total))[: wanted - sum(quotas.values())]:
        quotas[name] += 1
    return quotas


def count_shared(train: list[Record], dev: list[Record]) -> int:
    """How many dev rows have the same input as a training row."""
    seen = {tuple(text.strip() for text in record.texts) for record in train}
    return sum(tuple(text.strip() for text in record.texts) in seen for record in dev)
