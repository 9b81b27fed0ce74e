"""Next-sentence prediction, from labelled pairs or from raw text."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import read_lines
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.task_heads import StyleBertForNextSentencePrediction
from stylebert.readers.columns import LABEL_NAMES, Schema, plain
from stylebert.readers.documents import read_documents
from stylebert.readers.tables import Row, is_table, read_table
from stylebert.tasks.base import Record, Task, UnusableRow, text_field
from stylebert.tasks.classify import Classify
from stylebert.text.encoder import TextEncoder
from stylebert.text.words import sentence_ends

NEXT, NOT_NEXT = "1", "0"
_LABELS = dict.fromkeys(("1", "true", "yes", "isnext", "next", "是"), NEXT)
_LABELS |= dict.fromkeys(("0", "false", "no", "notnext", "random", "否"), NOT_NEXT)
MAX_NEGATIVE_DRAWS = 100


def true_pairs(text: str, window: int | None) -> list[tuple[str, str]]:
    """The halves of the first `window` characters or, with no window, the sentences two by two."""
    if window:
        text = text.strip()
        return [(text[: window // 2], text[window // 2 : window])] if len(text) >= window else []
    edges = [0, *sentence_ends(text), len(text)]
    sentences = [sentence for start, end in pairwise(edges) if (sentence := text[start:end].strip())]
    return list(zip(sentences[::2], sentences[1::2]))


def build_pairs(texts: Sequence[str], window: int | None, seed: int, source: str) -> list[Record]:
    """A random half of the pairs get a second part from another text, which their own text does not contain."""
    pairs = [(number, pair) for number, text in enumerate(texts) for pair in true_pairs(text, window)]
    if unused := len(texts) - len({number for number, _ in pairs}):
        needed = f"{window} characters" if window else "two sentences"
        log.warning(f"{source}: {unused:,} of {len(texts):,} texts are shorter than {needed} and give no pair.")
    records = [Record(f"{source}:text {number + 1}", pair, NEXT, group=texts[number]) for number, pair in pairs]
    generator, wanted = random.Random(seed), len(pairs) // 2
    for record in generator.sample(records, len(records)):
        if not wanted:
            break
        candidates = (generator.choice(pairs)[1][1] for _ in range(MAX_NEGATIVE_DRAWS))
        if other := next((second for second in candidates if second not in str(record.group)), None):
            record.texts, record.label, wanted = (record.texts[0], other), NOT_NEXT, wanted - 1
    if wanted or len(pairs) < 2:
        raise InputError(
            f"{source}: negative pairs need two or more different texts that are long enough. "
            "Put one text on each line, or a blank line between texts."
        )
    return records


class NextSentence(Classify):
    name = "nsp"
    model_class = StyleBertForNextSentencePrediction
    columns = Classify.columns | {"label": f"{LABEL_NAMES} is_next"}
    keeps_end_of_first_text = True

    def __init__(self, options: dict[str, Any], encoder: TextEncoder) -> None:
        # BERT's head has "is next" first. Naming its classes so keeps its skill and our meaning of 1.
        super().__init__(options | {"labels": [NEXT, NOT_NEXT], "paired": True, "multi_label": False}, encoder)

    def parse(self, row: Row, labelled: bool) -> Record:
        record = super().parse(row, labelled=False)
        if labelled:
            given = text_field(row, "label").strip().removesuffix(".0")
            record.label = None if given.startswith("-") else _LABELS.get(plain(given))
            if not record.label:
                raise UnusableRow(f"the label is {given!r}; write 1 for `is next` and 0 for not")
        return record

    def read(self, source: str, columns: Sequence[str] | None, labelled: bool) -> Iterator[Record]:
        if not labelled or (columns and len(columns) > 1) or self._holds_pairs(source):
            return Task.read(self, source, columns, labelled)
        texts = list(dict.fromkeys(read_documents([source], self.options["text_field"])))
        window = self.options["window"] if self.options["pairs"] == "window" else None
        return iter(build_pairs(texts, window, self.options["seed"], source))

    def _holds_pairs(self, source: str) -> bool:
        if Path(source).is_dir():
            return False
        if not is_table(source):
            lines = [line for _, line in islice(read_lines(Path(source)), 50) if line.strip()]
            labelled = sum(bool(re.search(r"^[01]\s*[\t,;]|[\t,;]\s*[01]\s*$", line)) for line in lines)
            return labelled > len(lines) / 2
        try:
            return "text_b" in next(read_table(source, Schema(self.columns, ["text"]))).fields
        except (InputError, StopIteration):
            return not self.options["text_field"]  # no header that we know: the pair reader says what to do

    def fit(self, records: list[Record]) -> None:
        if len({record.label for record in records}) < 2:
            raise InputError(
                f"{records[0].where}: every pair has the label {records[0].label}. Training needs 0 and 1."
            )

    def configure(self, config: StyleBertConfig) -> None:
        Task.configure(self, config)

    def adapt(self, model: Any, earlier: dict[str, Any]) -> None:
        """The whole encoder trains."""
