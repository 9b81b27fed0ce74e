"""Extractive question answering."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stylebert.readers.columns import Schema
from stylebert.readers.objects import nested
from stylebert.readers.rows import Row, Table, UnusableRow, text_field, whole_number
from stylebert.readers.tables import Source, open_table
from stylebert.settings.base import Count, learnt, setting
from stylebert.tasks.base import Prediction, Recipe, Record, Task, register_task
from stylebert.tasks.metrics import answer_scores
from stylebert.tasks.ner import SlidingSettings
from stylebert.tasks.windows import Window, nearest_occurrence, overlapping, sequence, sliding, softmax

MIN_ANSWER_LIMIT = 64


class QaSettings(SlidingSettings):
    max_answer_length: Count | None = setting(None, "in tokens (default: 64, or the longest training answer)")
    may_abstain: bool = learnt(False)


def _questions(row: Row) -> Iterable[Row]:
    """A row for each question of SQuAD's nested layout."""
    paragraphs = row.fields.get("context")
    if not isinstance(paragraphs, list):
        if not isinstance(row.fields.get("question"), list):
            return [row]
        paragraphs = [{"context": paragraphs, "qas": row.fields["question"]}]
    try:
        rows = [
            (f"{row.where}, question {question.get('id', number)}", {"context": paragraph["context"], **question})
            for paragraph in paragraphs
            for number, question in enumerate(paragraph["qas"], 1)
        ]
    except (AttributeError, KeyError, TypeError):
        return [Row(row.where, {}, "each paragraph needs `context` and a list of `qas`")]
    return [Row(where, fields, None, fields) for where, fields in rows]


@register_task("qa")
class QuestionAnswering(Task):
    """Find a question's answer in a passage.

    A record's label is its answers' texts, and its span that of the first answer found in the context.
    """

    Settings = QaSettings
    settings: QaSettings
    head = "StyleBertForQuestionAnswering"
    per_token = True
    columns = {
        "context": "paragraphs text passage paragraph context_text content 文章 段落 上下文 文本",
        "question": "qas query query_text text_b 问题",
        "answers": "answer label answer_text 答案",
        "answer_start": "start",
    }
    label_column = "answers"
    inputs = ["context", "question"]
    recipe = Recipe(epochs=2)

    def read(self, source: Source, schema: Schema) -> Table:
        layout, rows = open_table(source, replace(schema, nested=self.columns.keys() - {"context"}))
        return Table(layout, (question for row in rows for question in _questions(row)))

    def parse(self, row: Row, labelled: bool) -> Record:
        record = Record(row.where, (text_field(row, "context"), text_field(row, "question")))
        if not labelled:
            return record
        answers = self._answers(row)
        record.label = [text for text, _ in answers]
        for text, offset in answers:
            if (start := nearest_occurrence(record.texts[0], text, offset or 0)) is not None:
                record.spans = ((start, start + len(text)),)
                if offset is not None and start != offset:
                    record.note = f"{text!r} is not at offset {offset}; its nearest occurrence, at {start}, is used"
                return record
        if answers:
            record.learnable = False
            record.note = f"the answer {answers[0][0]!r} is not in the context; it is scored, but cannot be learnt"
        return record

    @staticmethod
    def _answers(row: Row) -> list[tuple[str, int | None]]:
        answers = nested(row.fields.get("answers"))
        try:
            if isinstance(answers, dict):  # the hub's layout: a list for each field
                texts = answers["text"] if isinstance(answers["text"], list) else [answers["text"]]
                starts = answers.get("answer_start") or [None] * len(texts)
                pairs = list(zip(texts, starts if isinstance(starts, list) else [starts]))
            elif isinstance(answers, list):
                pairs = [(a["text"], a.get("answer_start")) if isinstance(a, dict) else (a, None) for a in answers]
            else:
                pairs = [(text_field(row, "answers").strip(), row.fields.get("answer_start"))]
            return [
                (text, whole_number(start, "answer_start") if start else None) for text, start in pairs if text.strip()
            ]
        except (AttributeError, KeyError):
            raise UnusableRow("each answer needs a `text`") from None

    def fit(self, records: list[Record]) -> None:
        self.settings.may_abstain = any(not record.label for record in records)
        # An answer has no more tokens than characters.
        lengths = [end - start for record in records for start, end in record.spans]
        self.settings.fill_none(max_answer_length=max([MIN_ANSWER_LIMIT, *lengths]))

    def configure(self, config: Any) -> None:
        config.num_labels = 2

    def windows(self, records: Sequence[Record]) -> list[Window]:
        texts = list(dict.fromkeys(text for record in records for text in record.texts))
        encoded = self.encoder.encode(texts)
        tokens_of = dict(zip(texts, encoded.texts()))
        room, windows = self.settings.max_length - 3, []
        for index, record in enumerate(records):
            context, whole_question = (encoded.ids[:, tokens_of[text]] for text in record.texts)
            question, offsets = whole_question[:, : room // 2], encoded.offsets[:, tokens_of[record.texts[0]]]
            details = {
                "offsets": offsets,
                "text_at": question.shape[1] + 2,
                "truncated": question.size < whole_question.size,
            }
            for part in sliding(context.shape[1], room - question.shape[1], self.settings.overlap):
                windows.append(sequence(self.encoder, index, question, context[:, part], part=part, **details))
        return windows

    def target(self, record: Record, window: Window) -> np.ndarray:
        """A window without the whole answer points at [CLS]."""
        first, stop = overlapping(window.offsets, *record.spans[0]) if record.spans else (0, 0)
        if window.part.start <= first < stop <= window.part.stop:
            return np.array([[first, stop - 1]]) - window.part.start + window.text_at
        return np.zeros((1, 2), dtype=np.int64)

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        candidates = []  # (margin over no answer, probability, start, end)
        for window, scores in zip(windows, logits):
            if not (length := window.part.stop - window.part.start):
                continue
            starts, ends = scores[window.text_at :][:length].T
            width = min(self.settings.max_answer_length or length, length)
            later_ends = np.lib.stride_tricks.sliding_window_view(np.append(ends, np.full(width - 1, -np.inf)), width)
            first, extra = divmod(int((starts[:, None] + later_ends).argmax()), width)
            chances = softmax(scores.T)
            probability = chances[0, window.text_at + first] * chances[1, window.text_at + first + extra]
            start, end = window.offsets[0, window.part][first], window.offsets[1, window.part][first + extra]
            candidates.append(
                (starts[first] + ends[first + extra] - scores[0].sum(), float(probability), int(start), int(end))
            )
        margin, probability, start, end = max(candidates, default=(0, 0.0, 0, 0))
        if self.settings.may_abstain and margin < 0:
            probability, start, end = min(float(softmax(scores.T)[:, 0].prod()) for scores in logits), 0, 0
        answer = {
            "answer": record.texts[0][start:end],
            "start": start,
            "end": end,
            "probability": round(probability, 6),
        }
        return {"question": record.texts[1], **answer}

    @staticmethod
    def _scores(record: Record, prediction: Prediction) -> tuple[float, float]:
        """By its offsets, so that an answer found in a mistyped copy is scored in the record's own spelling."""
        return answer_scores(record.texts[0][prediction["start"] : prediction["end"]], record.label)

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        exact, f1 = np.mean(list(map(self._scores, records, predictions)), axis=0).tolist()
        return {"f1": f1, "exact_match": exact}
