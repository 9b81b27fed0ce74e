"""Cross-validation: a training file as the rows to learn from and the fold to score."""

from functools import partial
from typing import NamedTuple

from stylebert.errors import InputError
from stylebert.inference.jackknife import deal
from stylebert.readers.tables import Source
from stylebert.tasks.base import Record
from stylebert.tasks.reading import Selection


class Fold(NamedTuple):
    """The folds depend on the data alone. Each has the labels in proportion, and rows of one text stay together."""

    number: int  # from 0
    of: int

    def rest(self, source: Source) -> Selection:
        return Selection(source, partial(self._select, inside=False))

    def rows(self, source: Source) -> Selection:
        return Selection(source, partial(self._select, inside=True))

    def _select(self, records: list[Record], inside: bool) -> list[Record]:
        """Rows that cannot be used go with the training rows, where they are reported."""
        usable = [record for record in records if not record.problem]
        folds = deal(usable, self.of, stratified=True)
        if usable and folds.max() < self.of - 1:
            raise InputError(f"{usable[0].where}: the file has too few different texts for {self.of} folds.")
        held = {id(record) for record, fold in zip(usable, folds) if fold == self.number}
        return [record for record in records if (id(record) in held) == inside]
