"""Spelling correction, learnt from pairs of wrong and right texts or from raw text."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import xxhash
from pydantic import Field

from stylebert.arrays import bounds_of, code_points, from_code_points
from stylebert.files import read_stored_json, resource
from stylebert.readers.columns import TEXT_NAMES, Schema
from stylebert.readers.rows import Row, Table, text_field
from stylebert.readers.spelling import pair_table, pairs_or_raw_text
from stylebert.readers.tables import Source
from stylebert.settings.base import learnt, setting
from stylebert.settings.correction import SCORER_FILE, THRESHOLD_HELP
from stylebert.settings.shared import DocumentSettings
from stylebert.tasks.base import (
    Outputs,
    Prediction,
    Recipe,
    Record,
    Run,
    Task,
    TaskSettings,
    Untrainable,
    register_task,
)
from stylebert.tasks.correction_scores import correction_scores
from stylebert.tasks.windows import Window, sequence
from stylebert.text.alphabet import Alphabet
from stylebert.text.encoder import GLYPH, IGNORED, TOKEN
from stylebert.text.pieces import PIECE, pieces_of

if TYPE_CHECKING:
    from stylebert.noise.mistakes import Lookalikes, Mistakes

Edit = dict[str, Any]  # start, end, from, to, probability and reason
DRAWN_SHARE = 0.5  # of the times that a pair is shown, those in which it has drawn typos in place of its own
CALIBRATION_TOKENS = 40_000
WORTH_ANOTHER_LOOK = 0.05  # the probability of a replacement that was not made
STEP_CHARACTERS, WANTED_STEPS = 800, 600


class CorrectionSettings(TaskSettings, DocumentSettings):
    MODEL_ONLY = ("threshold",)
    threshold: Annotated[float, Field(gt=0, le=1)] = setting(0.5, THRESHOLD_HELP)
    rescoring: list[list[float]] = learnt([])  # how much the training data's counts weigh


@dataclasses.dataclass
class RawPiece(Record):
    """Raw text, taken to be right. `Correct.conform` gives it typos, so that it can be scored."""


def _span(window: Window) -> slice:
    """The characters of its text that a window shows."""
    return slice(int(window.offsets[0, window.part.start]), int(window.offsets[1, window.part.stop - 1]))


def edit_of(text: str, start: int, end: int, to: str, probability: float, reason: str) -> Edit:
    edit = {"start": start, "end": end, "from": text[start:end], "to": to}
    return edit | {"probability": round(probability, 4), "reason": reason}


def with_edits(text: str, edits: Iterable[Edit]) -> Prediction:
    edits = sorted(edits, key=lambda edit: edit["start"])
    kept = zip([0, *(edit["end"] for edit in edits)], [*(edit["start"] for edit in edits), len(text)])
    corrected = "".join(text[start:end] + new for (start, end), new in zip(kept, [*(e["to"] for e in edits), ""]))
    return {"text": text, "corrected": corrected, "edits": edits}


@register_task("correct")
class Correct(Task):
    """Correct spelling, from pairs of wrong and right texts or from raw text."""

    Settings = CorrectionSettings
    settings: CorrectionSettings
    head = "StyleBertForSpellingCorrection"
    per_token = True
    columns = {
        "text": f"src source original_text original wrong typed input 错句 错误 原句 原文 {TEXT_NAMES}",
        "corrected": "tgt target correct_text correct right reference label output 正确 正句 修改后 改正",
    }
    label_column = "corrected"
    recipe = Recipe(learning_rate=1e-4, others={"hide": 0.15, "channel_learning_rate": 1e-3})
    takes_raw_text = True
    # While fine-tuning:
    _training: Sequence[Record] = ()
    _pairs: Sequence[tuple[str, str]] = ()  # whose typos the drawn ones resemble
    _uncounted: frozenset[str] = frozenset()  # the right texts that the model's counts leave out
    _collected: list[tuple[np.ndarray, np.ndarray]] | None = None  # for `calibrate`: windows' choices and labels

    @property
    def model_class(self) -> Any:
        from stylebert.modeling.correction_head import StyleBertForSpellingCorrection

        return StyleBertForSpellingCorrection

    @cached_property
    def alphabet(self) -> Alphabet:
        return Alphabet(self.encoder)

    @cached_property
    def lookalikes(self) -> "Lookalikes":
        from stylebert.noise.mistakes import Lookalikes

        return Lookalikes(self.alphabet)

    @cached_property
    def _typing_mistakes(self) -> "Mistakes":
        from stylebert.noise.mistakes import Mistakes, Style

        return Mistakes(self.lookalikes, Style(habits=read_stored_json(resource(SCORER_FILE))["habits"]))

    @cached_property
    def mistakes(self) -> "Mistakes":
        from stylebert.noise.mistakes import Mistakes, style_of

        return (
            Mistakes(self.lookalikes, style_of(self._pairs, self.lookalikes)) if self._pairs else self._typing_mistakes
        )

    # Reading

    def read(self, source: Source, schema: Schema) -> Table:
        if self.label_column not in schema.required or not self.takes_raw_text:
            return pair_table(source, schema)
        return pairs_or_raw_text(source, schema, self.settings.text_field, self.settings.documents)

    def parse(self, row: Row, labelled: bool) -> Record:
        """Spaces at the ends of the right text are kept, as the typed text's are."""
        text, right = text_field(row, "text"), text_field(row, "corrected") if labelled else None
        record = (RawPiece if row.fields.get("raw") else Record)(row.where, (text,), right, group=right)
        if right and len(right) != len(text):
            record.note = "the two texts differ in length; missing and extra characters are not corrected"
            record.learnable = False
        return record

    def fit(self, records: list[Record]) -> None:
        self._training = [record for record in records if record.learnable]
        pairs = [(r.texts[0], r.label) for r in self._training if not isinstance(r, RawPiece)]
        self._pairs = pairs if any(typed != right for typed, right in pairs) else ()
        if pairs and not self._pairs:
            raise Untrainable(
                f"{records[0].where}: no text differs from its right one by a wrong character. Check the columns or, "
                "to learn from the right texts alone, name their column with --text-field."
            )
        characters = sum(min(len(record.label), PIECE) for record in records) / len(records)
        batch_size = 2 ** round(math.log2(max(min(STEP_CHARACTERS / characters, len(records) / 40, 128), 8)))
        epochs = min(max(round(WANTED_STEPS * batch_size / len(records)), 3), 5)
        self.recipe = self.recipe._replace(epochs=epochs, batch_size=batch_size)

    def conform(self, records: list[Record]) -> None:
        for record in records if hasattr(self, "encoder") else ():  # `preview` has no model, and shows the raw text
            if isinstance(record, RawPiece):
                key = xxhash.xxh32_intdigest(code_points(record.label).tobytes())
                record.texts = (self._typing_mistakes(record.label, key),)

    # The model

    def configure(self, config: Any) -> None:
        config.id2label = dict(enumerate(["keep", *from_code_points(self.alphabet.characters)]))
        config.label2id, config.problem_type = None, None

    def adapt(self, model: Any, earlier: dict[str, Any]) -> None:
        from stylebert.modeling.likeness import Likeness, model_tables

        lexicon, alphabet = self.encoder.lexicon, self.alphabet
        tables = model_tables(model.config.channels, model, lexicon)
        bags = Likeness(lexicon, lexicon.glyph_rows[alphabet.characters], tables).bags()
        tokens = np.append(self.encoder.unk_id, alphabet.tokens)
        model.set_likeness(bags, tokens, keeps_gates=earlier.get("name") == self.name)
        self._model = model

    def windows(self, records: Sequence[Record]) -> list[Window]:
        room, windows = self.settings.max_length - 2, []
        encoded = self.encoder.encode([self.alphabet.simplify(record.texts[0]) for record in records])
        for index, (record, text) in enumerate(zip(records, encoded.texts())):
            ids, offsets = encoded.ids[:, text], encoded.offsets[:, text]
            starts = [piece.start for piece in pieces_of(record.texts[0], min(PIECE, room))]
            edges = [0, *np.searchsorted(offsets[0], starts[1:]).tolist(), ids.shape[1]]
            for first, end in pairwise(edges):
                for start in range(first, max(end, 1), room):  # a Hangul syllable is several tokens
                    part = slice(start, min(start + room, end))
                    windows.append(sequence(self.encoder, index, ids[:, part], offsets=offsets, part=part))
        return windows

    def vary(self, records: Sequence[Record], windows: list[Window], keys: np.ndarray) -> list[Window]:
        """Some windows show their right text, with typos drawn afresh."""
        drawn = {}
        for index, (record, window, key) in enumerate(zip(records, windows, map(int, keys))):
            if len(window) > 2 and (isinstance(record, RawPiece) or key % 1000 < 1000 * DRAWN_SHARE):
                span = _span(window)
                typed, right = code_points(record.texts[0][span]), code_points(record.label[span])
                mended = from_code_points(np.where(self._is_learnable(typed, right), right, typed))
                drawn[index] = self.mistakes(mended, key)
        changed = self._showing(windows, drawn)
        return [changed.get(index, window) for index, window in enumerate(windows)]

    def _showing(self, windows: list[Window], texts: dict[int, str]) -> dict[int, Window]:
        """Some of the windows with other texts, but for any whose new text has another number of tokens."""
        encoded = self.encoder.encode(list(map(self.alphabet.simplify, texts.values())))
        return {
            index: dataclasses.replace(windows[index], ids=sequence(self.encoder, 0, encoded.ids[:, text]).ids)
            for index, text in zip(texts, encoded.texts())
            if text.stop - text.start == len(windows[index]) - 2
        }

    def _is_learnable(self, typed: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.alphabet.is_editable[typed] & self.alphabet.is_editable[right]

    def target(self, record: Record, window: Window) -> np.ndarray:
        """0 where the window shows the right character, and else that character's label."""
        labels = np.full(len(window), IGNORED)
        if len(starts := window.offsets[0, window.part]):
            span, places = slice(starts[0], starts[-1] + 1), starts - starts[0]
            typed, right = code_points(record.texts[0][span])[places], code_points(record.label[span])[places]
            is_right = window.ids[GLYPH, 1:-1] == self.encoder.lexicon.glyph_rows[right]
            columns = self.alphabet.columns[right]
            counts = self._is_learnable(typed, right) & (is_right | (columns >= 0))
            labels[1:-1] = np.where(counts, np.where(is_right, 0, columns + 1), IGNORED)
        return labels

    def compute(self, model: Any, packed: Any) -> Any:
        """For each token, the probability of its likeliest replacement, and which that is."""
        if self._collected is not None:
            return model.choices(packed).flattened()
        chances, columns = model.logits(packed).softmax(dim=1)[:, 1:].max(dim=1, keepdim=True)
        return chances.repeat(1, 2).index_copy(1, columns.new_ones(1), columns.to(chances.dtype))

    def revise(self, records: Sequence[Record], windows: list[Window], outputs: Outputs, run: Run) -> None:
        """One typo hides another, so a window that has changed and still has doubts is read again with its edits."""
        if self._collected is not None:
            return
        texts, threshold = {}, self.settings.threshold
        for index, output in outputs.items():
            window, chances = windows[index], output[:, 0]
            if not ((window.ids[GLYPH] > 0) & (chances > WORTH_ANOTHER_LOOK) & (chances < threshold)).any():
                continue
            (text,), span = records[window.record].texts, _span(window)
            if made := self._replacements(text, window, output):
                texts[index] = "".join(made[at][0] if at in made else text[at] for at in range(span.start, span.stop))
        if texts and (mended := self._showing(windows, texts)):
            again = run(list(mended.values()))
            for number, index in enumerate(mended):
                outputs[index] = np.where(outputs[index][:, :1] >= threshold, outputs[index], again[number])

    def calibrate(self, records: Sequence[Record], predict: Callable[[], list[Prediction]]) -> list[Prediction]:
        """Fits the weights of the training data's counts, which also calibrates the probabilities."""
        if (uncounted := frozenset(record.label for record in records)) != self._uncounted:
            self._uncounted = uncounted
            self._count([record for record in self._training if record.label not in uncounted])
        collected: list[tuple[np.ndarray, np.ndarray]] = []
        self._collected = collected
        predict()
        self._collected = None
        if collected:
            choices, labels = (np.concatenate(side)[:CALIBRATION_TOKENS] for side in zip(*collected))
            self.settings.rescoring = self._model.config.task["rescoring"] = self._model.rescorer.fit(choices, labels)
        return predict()

    def _count(self, records: list[Record]) -> None:
        from stylebert.modeling.rescoring import Rescorer

        encoder, simplify = self.encoder, self.alphabet.simplify
        right = encoder.encode([simplify(record.label) for record in records])
        owners = np.repeat(np.arange(len(records)), np.diff(right.bounds))
        starts = bounds_of([len(record.label) for record in records])[owners] + right.offsets[0]
        typed = code_points(simplify("".join(record.texts[0] for record in records)))[starts]
        is_real = np.array([not isinstance(record, RawPiece) for record in records], dtype=bool)[owners]
        seen: dict[str, int] = {}
        numbers = np.array([seen.setdefault(record.label, len(seen)) for record in records], dtype=int)[owners]
        text, texts = (np.insert(values, np.repeat(right.bounds, 2), 0) for values in (right.ids[TOKEN], numbers))
        pairs = encoder.lexicon.glyph_rows[typed[is_real]], right.ids[TOKEN, is_real]
        self._model.set_rescorer(Rescorer.of(text, texts, *pairs, [encoder.cls_id, encoder.sep_id, encoder.pad_id]))

    # Results

    def _replacements(self, text: str, window: Window, output: np.ndarray) -> dict[int, tuple[str, float]]:
        """Those that are likely enough and allowed, with their probabilities, by offset."""
        alphabet, found = self.alphabet, {}
        for token in np.flatnonzero(output[1:-1, 0] >= self.settings.threshold).tolist():
            at, (chance, column) = int(window.offsets[0, window.part][token]), output[token + 1].tolist()
            is_open = window.ids[GLYPH, token + 1] and alphabet.is_editable[ord(text[at])]
            mixes_scripts = alphabet.is_simplified_only[int(column)] and alphabet.is_traditional(text[_span(window)])
            if is_open and not mixes_scripts:
                found[at] = chr(alphabet.characters[int(column)]), chance
        return found

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        (text,), edits = record.texts, []
        for window, output in zip(windows, logits):
            if self._collected is not None:
                self._collected += [(output, self.target(record, window))] if record.learnable else []
                continue
            for at, (to, chance) in self._replacements(text, window, output).items():
                edits.append(edit_of(text, at, at + 1, to, chance, self.lookalikes.reason(text[at], to)))
        return with_edits(text, edits)

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        scores = correction_scores((r.texts[0], r.label, p["corrected"]) for r, p in zip(records, predictions))
        return {name: value for name, value in scores.items() if name != "examples"}

    def error(self, record: Record, prediction: Prediction) -> float:
        corrected = prediction["corrected"]
        return sum(map(str.__ne__, corrected, record.label)) if record.learnable else 1
