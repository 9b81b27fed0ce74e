"""Correcting with a model that was only pretrained: a first look finds suspects, and a second judges them."""

from collections.abc import Sequence

import numpy as np

from stylebert.correction.evidence import Evidence, Reading
from stylebert.correction.features import Candidates, candidates_for
from stylebert.correction.scorer import Scorer, Scorers
from stylebert.modeling.likeness import model_tables, reason_of
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM
from stylebert.readers.documents import in_chunks
from stylebert.settings.correction import CorrectorSettings
from stylebert.tasks.correct import Edit, edit_of
from stylebert.text.encoder import TextEncoder
from stylebert.text.pieces import PIECE, pieces_of
from stylebert.training.hardware import choose_device, choose_dtype
from stylebert.training.models import load_config, load_trained

CHUNK = 4000  # characters at a time, each with a row of probabilities
SUSPECT = 0.03  # the first look's chance from which a character gets a second
GUESS = 0.4  # and from which its neighbours are judged as if it had been changed
LOOKS, WORTH_ANOTHER_LOOK = 2, 0.25


def load_evidence(settings: CorrectorSettings, own_words: Sequence[str] = ()) -> Evidence:
    config, encoder = load_config(settings.model), TextEncoder.load(settings.model)
    names = [name.lower() for name in settings.channels or config.channels]
    config.speller_shape = None  # a speller would hide the very typos that are looked for
    device = choose_device(settings)
    model = load_trained(StyleBertForMaskedLM, settings.model, config, encoder).to(device)
    model.bert.encoder.freeze(dtype := choose_dtype(settings, device))
    if "font" not in names or "font" in model.bert.embeddings.channels:
        settings.refuse_given(["fonts"], "unless --channels adds font")
    model.config.fonts = settings.fonts
    return Evidence(model, encoder, model_tables(names, model, encoder.lexicon), dtype, own_words)


def second_look(evidence: Evidence, first: Scorer, reading: Reading, suspect: float) -> Candidates | None:
    """For the places that the first look doubts, if there are any."""
    if not len(rows := np.arange(len(reading.places))):
        return None
    candidates = candidates_for(evidence, reading, rows)
    chances = first.chances(candidates.features)
    doubts = chances.sum(axis=1)
    if not len(suspects := np.flatnonzero(doubts > suspect)):
        return None
    guesses = candidates.points[rows, chances.argmax(axis=1)] * (chances.max(axis=1) > GUESS)
    return candidates_for(evidence, reading, suspects, evidence.expect_masked(reading, suspects, guesses), doubts)


class TwoLooks:
    def __init__(self, evidence: Evidence, scorers: Scorers, threshold: float) -> None:
        self.evidence, self.scorers, self.threshold = evidence, scorers, threshold
        evidence.learn_habits(scorers.habits)
        config = evidence.model.config
        self._longest = min(PIECE, (config.pretrained_length or config.max_position_embeddings) - 2)

    def __call__(self, texts: Sequence[str], frozen: Sequence[np.ndarray]) -> list[list[Edit]]:
        """`frozen` flags the characters of each text that must stay."""
        edits: list[list[Edit]] = [[] for _ in texts]
        pieces = ((n, part) for n, text in enumerate(texts) for part in pieces_of(text, self._longest))
        for chunk in in_chunks(pieces, lambda piece: piece[1].stop - piece[1].start - 15, CHUNK):
            found = self._find([texts[n][part] for n, part in chunk], [frozen[n][part].copy() for n, part in chunk])
            for (number, part), own in zip(chunk, found):
                edits[number] += [e | {"start": part.start + e["start"], "end": part.start + e["end"]} for e in own]
        return edits

    def _find(self, texts: list[str], frozen: list[np.ndarray]) -> list[list[Edit]]:
        """In short texts. One that has changed and still has doubts is read again."""
        edits: list[list[Edit]] = [[] for _ in texts]
        waiting = list(range(len(texts)))
        for _ in range(LOOKS):
            reading = self.evidence.read([texts[i] for i in waiting], [frozen[i] for i in waiting])
            suspects = second_look(self.evidence, self.scorers.first, reading, min(SUSPECT, self.threshold / 10))
            if not suspects:
                break
            chances, places = self.scorers.second.chances(suspects.features), reading.places[suspects.rows]
            changed: set[int] = set()
            mended, doubted = set(), set()
            for row in np.argsort(-chances.max(axis=1), kind="stable").tolist():
                place, best = int(places[row]), int(chances[row].argmax())
                text, at = waiting[reading.texts[place]], int(reading.offsets[place])
                # Two neighbours may each be blamed for one fault, so the less sure one waits for the next look.
                if chances[row, best] < self.threshold or changed & {place - 1, place + 1}:
                    doubted.update([text] * bool(chances[row].sum() > min(WORTH_ANOTHER_LOOK, self.threshold)))
                    continue
                to, reason = chr(suspects.points[row, best]), reason_of(suspects.alike[row, best])
                edits[text].append(edit_of(texts[text], at, at + 1, to, float(chances[row, best]), reason))
                texts[text], frozen[text][at] = texts[text][:at] + to + texts[text][at + 1 :], True
                changed.add(place)
                mended.add(text)
            if not (waiting := sorted(mended & doubted)):
                break
        return edits
