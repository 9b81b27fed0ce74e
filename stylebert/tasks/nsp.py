"""Next-sentence prediction, from labelled pairs or from raw text."""

import random
import re
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import read_lines, source_name
from stylebert.readers.columns import LABEL_NAMES, NoColumn, Schema, plain
from stylebert.readers.documents import read_documents
from stylebert.readers.rows import Row, Table, UnusableRow, text_field
from stylebert.readers.tables import Source, is_table, open_table
from stylebert.settings.base import learnt, setting
from stylebert.settings.shared import DocumentSettings
from stylebert.tasks.base import Recipe, Record, TaskSettings, Untrainable, register_task
from stylebert.tasks.classify import Classify
from stylebert.tasks.labels import LabelTask
from stylebert.tasks.windows import Window, whole_texts
from stylebert.text.words import sentence_ends

NEXT, NOT_NEXT = "1", "0"
_LABELS = dict.fromkeys(("1", "true", "yes", "isnext", "next", "是"), NEXT)
_LABELS |= dict.fromkeys(("0", "false", "no", "notnext", "random", "否"), NOT_NEXT)
MAX_NEGATIVE_DRAWS = 100


class NspSettings(TaskSettings, DocumentSettings):
    pairs: Literal["sentences", "window"] = setting("sentences", "how pairs are cut from raw text")
    window: Annotated[int, Field(ge=2)] = setting(44, "with --pairs window, the characters that are split in half")
    # BERT's head has "is next" first. Naming its classes so keeps its skill and our meaning of 1.
    labels: list[str] = learnt([NEXT, NOT_NEXT])


def true_pairs(text: str, window: int | None) -> list[tuple[str, str]]:
    """The halves of the first `window` characters or, with no window, the sentences two by two."""
    if window:
        text = text.strip()
        return [(text[: window // 2], text[window // 2 : window])] if len(text) >= window else []
    edges = [0, *sentence_ends(text), len(text)]
    sentences = [sentence for start, end in pairwise(edges) if (sentence := text[start:end].strip())]
    return list(zip(sentences[::2], sentences[1::2]))


def build_pairs(texts: Sequence[str], window: int | None, seed: int, source: str) -> list[Row]:
    """A random half of the pairs get a second part from another text, which their own text does not contain."""
    pairs = [(number, pair) for number, text in enumerate(texts) for pair in true_pairs(text, window)]
    if unused := len(texts) - len({number for number, _ in pairs}):
        needed = f"{window} characters" if window else "two sentences"
        log.warning(f"{source}: {unused:,} of {len(texts):,} texts are shorter than {needed} and give no pair.")
    rows = [
        Row(f"{source}:text {number + 1}", {"text": first, "text_b": second, "label": NEXT, "whole": texts[number]})
        for number, (first, second) in pairs
    ]
    generator, wanted = random.Random(seed), len(pairs) // 2
    for row in generator.sample(rows, len(rows)):
        if not wanted:
            break
        candidates = (generator.choice(pairs)[1][1] for _ in range(MAX_NEGATIVE_DRAWS))
        if other := next((second for second in candidates if second not in row.fields["whole"]), None):
            row.fields.update(text_b=other, label=NOT_NEXT)
            wanted -= 1
    if wanted or len(pairs) < 2:
        raise InputError(
            f"{source}: negative pairs need two or more different texts that are long enough. "
            "Put one text on each line, or a blank line between texts."
        )
    return rows


@register_task("nsp")
class NextSentence(LabelTask):
    """Tell whether one text follows another."""

    Settings = NspSettings
    settings: NspSettings
    head = "StyleBertForNextSentencePrediction"
    columns = Classify.columns | {"label": f"{LABEL_NAMES} is_next"}
    recipe = Recipe(epochs=1, learning_rate=2e-5)
    metric = "accuracy"

    def read(self, source: Source, schema: Schema) -> Table:
        lists_pairs = len(schema.chosen) > 1 and not schema.remembered
        if schema.label not in schema.required or lists_pairs or self._holds_pairs(source, schema):
            return open_table(source, schema)
        settings = self.settings
        field = settings.text_field or (
            None if schema.positions or len(schema.chosen) > 1 else schema.renames.get("text")
        )
        texts = list(dict.fromkeys(read_documents([source], field, settings.documents)))
        window = settings.window if settings.pairs == "window" else None
        rows = build_pairs(texts, window, settings.seed, source_name(source))
        return Table(f"{len(rows):,} pairs made from {len(texts):,} texts", iter(rows))

    def _holds_pairs(self, source: Source, schema: Schema) -> bool:
        if isinstance(source, str) and Path(source).is_dir():
            return False
        if not is_table(source):
            lines = [line for _, line in islice(read_lines(Path(source)), 50) if line.strip()]
            labelled = sum(bool(re.search(r"^[01]\s*[\t,;]|[\t,;]\s*[01]\s*$", line)) for line in lines)
            return max(labelled, sum(line.strip().count("\t") > 1 for line in lines)) > len(lines) / 2
        try:
            renamed = schema.chosen if schema.renames.get("text_b") and not schema.positions else ()
            open_table(source, Schema(self.columns, ["text", "text_b"], renamed, schema.separator, remembered=True))
        except NoColumn:
            try:
                open_table(source, Schema({"text": self.columns["text"]}, ["text"]))
            except NoColumn:  # no header that we know: the pair reader says what to do
                return not (self.settings.text_field or len(schema.chosen) == 1)
            except InputError:  # a doubt, which the reader of raw text raises in its own words
                pass
            return False
        return True

    def parse(self, row: Row, labelled: bool) -> Record:
        record = super().parse(row, labelled)
        record.group = row.fields.get("whole")
        if labelled:
            given = text_field(row, "label").strip().removesuffix(".0")
            record.label = None if given.startswith("-") else _LABELS.get(plain(given))
            if not record.label:
                raise UnusableRow(f"the label is {given!r}; write 1 for `is next` and 0 for not")
        return record

    def fit(self, records: list[Record]) -> None:
        if len({record.label for record in records}) < 2:
            raise Untrainable(
                f"{records[0].where}: every pair has the label {records[0].label}. Training needs 0 and 1."
            )

    def windows(self, records: Sequence[Record]) -> list[Window]:
        return whole_texts(self.encoder, [r.texts for r in records], self.settings.max_length, around_join=True)
