"""Finding and mending wrong characters, with a pretrained model or a fine-tuned one."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stylebert.correction.looks import TwoLooks, load_evidence
from stylebert.correction.own_lists import OwnLists
from stylebert.correction.scorer import shipped_scorers
from stylebert.errors import InputError
from stylebert.inference.onnx_model import ONNX_FILE
from stylebert.inference.predictor import Predictor, in_place
from stylebert.readers.documents import in_chunks
from stylebert.readers.objects import has_columns
from stylebert.readers.tables import Source
from stylebert.settings.correction import CorrectorSettings
from stylebert.settings.shared import BERT, ColumnSettings
from stylebert.settings.signatures import takes
from stylebert.tasks.base import Prediction, Record
from stylebert.tasks.correct import Correct, CorrectionSettings, Edit, with_edits
from stylebert.tasks.correction_scores import correction_scores
from stylebert.tasks.reading import Labelled, read_records, records_of_values
from stylebert.training.models import load_config

CHUNK = 16_000  # characters at a time
SMALL_MODEL_THRESHOLD = 0.8  # the scorers were fitted for BERT, and trust a weaker model's doubts too much


class FineTuned:
    """A fine-tuned corrector, which may be an exported one."""

    def __init__(self, settings: CorrectorSettings) -> None:
        settings.refuse_given(["channels", "fonts"], "for a fine-tuned model, which has those that it was trained with")
        self.predictor = Predictor(settings.model, device=settings.device, precision=settings.precision)
        if "threshold" in settings.given():
            self.predictor.task.settings.threshold = settings.threshold

    def __call__(self, texts: Sequence[str], frozen: Sequence[np.ndarray]) -> list[list[Edit]]:
        predictions = self.predictor.predict([Record("a text", (text,)) for text in texts])
        return [[edit for edit in own["edits"] if not stays[edit["start"]]] for own, stays in zip(predictions, frozen)]


def read_pairs(source: Source, given: ColumnSettings | None = None) -> Labelled:
    """Raw text is refused: typos that were drawn on it are not what the user asks to score."""
    task = Correct(CorrectionSettings())
    task.takes_raw_text = False
    return Labelled.read(task, source, given)


class Corrector:
    """A loaded spelling corrector. Call it with one text or many."""

    @takes(CorrectorSettings)
    def __init__(self, model: str | Path = BERT, **options: Any) -> None:
        """Loads bert-base-chinese, another pretrained BERT or StyleBERT, or a model from `finetune correct`."""
        self.settings = settings = CorrectorSettings.resolve(model=model, **options)
        self._lists, self._task = OwnLists(settings.protect or (), settings.corrections), Correct(CorrectionSettings())
        task = ((config := load_config(settings.model)).task or {}).get("name")
        self.finder: FineTuned | TwoLooks
        if task == Correct.name:
            self.finder = FineTuned(settings)
        elif task or Path(settings.model, ONNX_FILE).exists():
            raise InputError(
                f"{settings.model} is {f'fine-tuned for {task}' if task else 'exported'}. "
                "Give a pretrained model or one from `finetune correct`, or leave out --model."
            )
        else:
            if config.is_small_and_own():
                settings.default_to(threshold=SMALL_MODEL_THRESHOLD)
            self.finder = TwoLooks(load_evidence(settings, self._lists.words), shipped_scorers(), settings.threshold)

    def __call__(self, texts: Any) -> Any:
        """`{"text", "corrected", "edits"}` for a string, or a list of them for a list or a table."""
        if isinstance(texts, str):
            return self._correct([texts])[0]
        if has_columns(texts):
            return [result for _, result in self.stream(self.read(texts))]
        texts = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, bytes) else texts
        records = records_of_values(self._task, texts)
        # An empty string is a text with nothing to correct.
        whole = (Record(r.where, (text,)) if isinstance(text, str) else r for r, text in zip(records, texts))
        return [result for _, result in self.stream(whole)]

    def read(self, data: Source, given: ColumnSettings | None = None) -> Iterator[Record]:
        return read_records(self._task, data, False, given)

    def score(self, data: Source, columns: str | Sequence[str] | None = None, separator: str | None = None) -> dict:
        """Corrects the wrong texts of a file of pairs, and compares the results with the right ones."""
        pairs = read_pairs(data, ColumnSettings.resolve(columns=columns, separator=separator))
        pairs.warn()
        results = self.stream(Record(record.where, record.texts) for record in pairs.usable)
        rows = ((r.texts[0], r.label, result["corrected"]) for r, (_, result) in zip(pairs.usable, results))
        return correction_scores(rows) | {"skipped_rows": len(pairs.unusable)}

    def stream(self, records: Iterable[Record]) -> Iterator[tuple[Record, Prediction]]:
        for chunk in in_chunks(records, lambda record: sum(map(len, record.texts)), CHUNK):
            yield from in_place(chunk, self._correct([record.texts[0] for record in chunk if not record.problem]))

    def _correct(self, texts: list[str]) -> list[Prediction]:
        drafts = list(map(self._lists.apply, texts))
        found = self.finder([draft.shown for draft in drafts], [draft.frozen for draft in drafts])
        return [with_edits(text, draft.edits + edits) for text, draft, edits in zip(texts, drafts, found)]


@takes(CorrectorSettings)
def correct(texts: Any, model: str | Path = BERT, **options: Any) -> Any:
    """Corrects the spelling of a string, a list of them or a table. To load the model only once, use `Corrector`."""
    return Corrector(model, **options)(texts)
