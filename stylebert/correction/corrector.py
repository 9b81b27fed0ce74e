"""Finding and mending wrong characters."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ahocorasick_rs import AhoCorasick, MatchKind

from stylebert.console import log
from stylebert.correction.evidence import Evidence, Reading
from stylebert.correction.pairs import SpellingRows, read_corrections, read_pairs, read_terms
from stylebert.correction.scorer import Scorer, Scorers, shipped_scorers
from stylebert.correction.scores import correction_scores
from stylebert.errors import InputError
from stylebert.inference.onnx_model import ONNX_FILE
from stylebert.modeling.channels import CHANNELS
from stylebert.modeling.kernels import freeze_linear_layers
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM
from stylebert.noise.likeness import NAMES, RESPECTS
from stylebert.readers.documents import in_chunks
from stylebert.readers.objects import has_columns
from stylebert.readers.tables import Source
from stylebert.settings.correction import CorrectorSettings
from stylebert.settings.shared import BERT, ColumnSettings
from stylebert.settings.signatures import takes
from stylebert.tasks.base import Prediction, Record, TaskSettings
from stylebert.tasks.reading import read_records, records_of_values
from stylebert.text.encoder import TextEncoder
from stylebert.training.hardware import choose_device, choose_dtype
from stylebert.training.models import load_config, load_trained

PIECE = 120  # most characters that are read together
CHUNK = 4000  # characters at a time, each with a row of probabilities
SUSPECT = 0.03  # the first look's chance from which a character gets a second
GUESS = 0.4  # and from which its neighbours are judged as if it had been changed
LOOKS, WORTH_ANOTHER_LOOK = 3, 0.1
_BREAKS = ("\n", "。！？!?", "；;", "，,、：: ")


class Change(NamedTuple):
    to: str
    probability: float
    reason: str


class _Draft(NamedTuple):
    shown: str  # the text as the model should read it
    frozen: np.ndarray  # which of its characters must stay
    edits: list[tuple[int, int, Change]]


def pieces_of(text: str, longest: int) -> Iterator[slice]:
    """Ends at line ends, and else at the strongest mark that leaves a piece short enough."""
    for line in re.finditer(r"[^\r\n]+", text):
        start, end = line.span()
        while end - start > longest:
            # Not so late that the last piece has no context.
            part = text[start : min(start + longest, end - longest // 6)]
            cuts = (max(map(part.rfind, marks)) + 1 for marks in _BREAKS)
            cut = next((cut for cut in cuts if cut > longest // 4), len(part))
            yield slice(start, start + cut)
            start += cut
        yield slice(start, end)


def _reason(alike: np.ndarray) -> str:
    likeness = dict(zip(NAMES, alike.tolist()))
    shape = max(likeness[name] for channel in RESPECTS.keys() - {"pinyin"} for name in RESPECTS[channel])
    sound = "same sound" if likeness["any syllable"] else "similar sound"
    is_heard = likeness["near syllable"] or likeness["letters"] > 0.45
    return " and ".join([sound] * bool(is_heard) + ["similar shape"] * (shape > 0.4)) or "context"


def load_evidence(settings: CorrectorSettings, own_words: Sequence[str] = ()) -> Evidence:
    config, encoder = load_config(settings.model), TextEncoder.load(settings.model)
    if config.task or Path(settings.model, ONNX_FILE).exists():
        raise InputError(f"{settings.model} is fine-tuned or exported. Give a pretrained model, or leave out --model.")
    names = [name.lower() for name in settings.channels or config.channels if name.lower() != "char"]
    config.speller_shape, fonts = None, settings.fonts  # a speller would hide the very typos that are looked for
    device = choose_device(settings)
    model = load_trained(StyleBertForMaskedLM, settings.model, config, encoder).to(device)
    freeze_linear_layers(model.bert.encoder, dtype := choose_dtype(settings, device))
    stored, tables = model.bert.embeddings.channels, dict.fromkeys(names)
    if "font" not in names or "font" in stored:
        settings.refuse_given(["fonts"], "unless --channels adds font")
    config.fonts = fonts
    for name in tables.keys() - {"pinyin", "wubi", "chaizi"}:
        tables[name] = (
            stored[name].table.cpu().numpy() if name in stored else CHANNELS[name].table(encoder.lexicon, config)
        )
    return Evidence(model, encoder, tables, dtype, own_words)


def second_look(evidence: Evidence, first: Scorer, reading: Reading, suspect: float) -> tuple[np.ndarray, ...] | None:
    """The places that the first look doubts, then their candidates, features and likenesses. None if there are none."""
    if not len(rows := np.arange(len(reading.places))):
        return None
    candidates, features, _ = evidence.features(reading, rows)
    chances = first.chances(features)
    doubts, guesses = chances.sum(axis=1), candidates[rows, chances.argmax(axis=1)] * (chances.max(axis=1) > GUESS)
    if not len(suspects := np.flatnonzero(doubts > suspect)):
        return None
    return suspects, *evidence.features(reading, suspects, evidence.expect_masked(reading, suspects, guesses), doubts)


def find_changes(
    evidence: Evidence, scorers: Scorers, texts: list[str], frozen: list[np.ndarray], threshold: float
) -> list[dict[int, Change]]:
    """For each short text, its changes by offset. A text that has changed and still has doubts is read again."""
    texts, frozen = list(texts), [flags.copy() for flags in frozen]
    changes: list[dict[int, Change]] = [{} for _ in texts]
    waiting = list(range(len(texts)))
    for _ in range(LOOKS):
        if not waiting:
            break
        reading = evidence.read([texts[i] for i in waiting], [frozen[i] for i in waiting])
        if not (looked := second_look(evidence, scorers.first, reading, min(SUSPECT, threshold / 10))):
            break
        suspects, candidates, features, alike = looked
        chances, places = scorers.second.chances(features), reading.places[suspects]
        changed: set[int] = set()
        mended, doubted = set(), set()
        for row in np.argsort(-chances.max(axis=1), kind="stable").tolist():
            place, best = int(places[row]), int(chances[row].argmax())
            text, at = waiting[reading.texts[place]], int(reading.offsets[place])
            # Two neighbours may each be blamed for one fault, so the less sure one waits for the next look.
            if chances[row, best] < threshold or changed & {place - 1, place + 1}:
                doubted.update([text] * bool(chances[row].sum() > min(WORTH_ANOTHER_LOOK, threshold)))
                continue
            change = Change(chr(candidates[row, best]), round(float(chances[row, best]), 4), _reason(alike[row, best]))
            changes[text][at], frozen[text][at] = change, True
            texts[text] = texts[text][:at] + change.to + texts[text][at + 1 :]
            changed.add(place)
            mended.add(text)
        waiting = sorted(mended & doubted)
    return changes


class Corrector:
    """A loaded spelling corrector. Call it with one text or many."""

    @takes(CorrectorSettings)
    def __init__(self, model: str | Path = BERT, **options: Any) -> None:
        """Loads bert-base-chinese, or another pretrained BERT or StyleBERT."""
        self.settings = settings = CorrectorSettings.resolve(model=model, **options)
        terms, self.corrections = read_terms(settings.protect or ()), read_corrections(settings.corrections)
        self._terms = AhoCorasick(terms) if terms else None
        self._wrong_forms = AhoCorasick(list(self.corrections), matchkind=MatchKind.LeftmostLongest)
        self.evidence, self.scorers = load_evidence(settings, [*terms, *self.corrections.values()]), shipped_scorers()
        self.evidence.learn_habits(self.scorers.habits)
        config = self.evidence.model.config
        self._longest = min(PIECE, (config.pretrained_length or config.max_position_embeddings) - 2)
        self._rows = SpellingRows(TaskSettings())

    def __call__(self, texts: Any) -> Any:
        """`{"text", "corrected", "edits"}` for a string, or a list of them for a list or a table."""
        if isinstance(texts, str):
            return next(self.stream([Record("", (texts,))]))[1]
        if has_columns(texts):
            return [result for _, result in self.stream(self.read(texts))]
        texts = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, bytes) else texts
        records = records_of_values(self._rows, texts)
        # An empty string is a text with nothing to correct.
        whole = (Record(r.where, (text,)) if isinstance(text, str) else r for r, text in zip(records, texts))
        return [result for _, result in self.stream(whole)]

    def read(self, data: Source, given: ColumnSettings | None = None) -> Iterator[Record]:
        return read_records(self._rows, str(data) if isinstance(data, Path) else data, False, given)

    def score(self, data: Source, columns: str | Sequence[str] | None = None, separator: str | None = None) -> dict:
        """Corrects the wrong texts of a file of pairs, and compares the results with the right ones."""
        given = ColumnSettings.resolve(columns=columns, separator=separator)
        pairs = read_pairs(str(data) if isinstance(data, Path) else data, given)
        pairs.warn()
        results = self.stream(Record(record.where, record.texts) for record in pairs.usable)
        rows = ((r.texts[0], r.label, result["corrected"]) for r, (_, result) in zip(pairs.usable, results))
        return correction_scores(rows) | {"skipped_rows": len(pairs.unusable)}

    def stream(self, records: Iterable[Record]) -> Iterator[tuple[Record, Prediction]]:
        """A row that cannot be used keeps its place, as `{"error": ...}`."""
        for chunk in in_chunks(records, lambda record: sum(map(len, record.texts)), 4 * CHUNK):
            results = iter(self._correct([record.texts[0] for record in chunk if not record.problem]))
            for record in chunk:
                if record.problem:
                    log.warning(f"{record.where}: {record.problem}")
                yield record, {"error": f"{record.where}: {record.problem}"} if record.problem else next(results)

    def _correct(self, texts: list[str]) -> list[Prediction]:
        drafts = list(map(self._apply_own_lists, texts))
        pieces = ((n, part) for n, text in enumerate(texts) for part in pieces_of(text, self._longest))
        for chunk in in_chunks(pieces, lambda piece: piece[1].stop - piece[1].start - 15, CHUNK):
            shown, frozen = [drafts[n].shown[part] for n, part in chunk], [drafts[n].frozen[part] for n, part in chunk]
            found = find_changes(self.evidence, self.scorers, shown, frozen, self.settings.threshold)
            for (number, part), changes in zip(chunk, found):
                drafts[number].edits.extend((part.start + at, part.start + at + 1, c) for at, c in changes.items())
        return [_result(text, sorted(draft.edits)) for text, draft in zip(texts, drafts)]

    def _apply_own_lists(self, text: str) -> _Draft:
        searched = re.sub("[\ud800-\udfff]", "\ufffd", text)
        frozen, shown, edits = np.zeros(len(text), dtype=bool), list(text), []
        for _, start, end in self._terms.find_matches_as_indexes(searched, overlapping=True) if self._terms else ():
            frozen[start:end] = True
        for _, start, end in self._wrong_forms.find_matches_as_indexes(searched):
            right = self.corrections[searched[start:end]]
            if not frozen[start:end].any() and right != text[start:end]:
                edits.append((start, end, Change(right, 1.0, "your list")))
                shown[start:end] = right if len(right) == end - start else shown[start:end]
            frozen[start:end] = True
        return _Draft("".join(shown), frozen, edits)


def _result(text: str, edits: list[tuple[int, int, Change]]) -> Prediction:
    kept = zip([0, *(end for _, end, _ in edits)], [*(start for start, *_ in edits), len(text)])
    corrected = "".join(text[start:end] + new for (start, end), new in zip(kept, [*(c.to for *_, c in edits), ""]))
    described = [{"start": start, "end": end, "from": text[start:end], **c._asdict()} for start, end, c in edits]
    return {"text": text, "corrected": corrected, "edits": described}


@takes(CorrectorSettings)
def correct(texts: Any, model: str | Path = BERT, **options: Any) -> Any:
    """Corrects the spelling of a string, a list of them or a table. To load the model only once, use `Corrector`."""
    return Corrector(model, **options)(texts)
