"""Choosing what to predict and what to show in its place, for a whole batch at once."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from stylebert.arrays import bounds_of, ranges
from stylebert.corpus.stored import FLAGS
from stylebert.noise.confusions import Confusions
from stylebert.noise.similar_words import SimilarWords
from stylebert.randomness import mix, uniform
from stylebert.settings.shared import MaskingSettings
from stylebert.text.encoder import IN_PHRASE, PINYIN, TOKEN, WORD_START, TextEncoder

NGRAM_SHARES = (0.4, 0.3, 0.2, 0.1)
# Independent draws at one position.
_NGRAM, _ORDER, _ROUNDING, _ACTION, _CHOICE, _TOKEN = range(6)


@dataclass
class Masked:
    ids: np.ndarray  # [3, tokens], as the model is shown them
    targets: np.ndarray  # positions, ascending
    labels: np.ndarray
    tallies: Counter[str]  # tokens by what happened to them


class Masker:
    def __init__(self, settings: MaskingSettings, encoder: TextEncoder, similar: SimilarWords | None = None) -> None:
        assert settings.replace is not None
        self.settings, self.encoder, self.similar = settings, encoder, similar
        self.actions = sorted(action for action, share in settings.replace.items() if share)
        self.thresholds = np.cumsum([settings.replace[action] for action in self.actions])[:-1]
        self.confusions = Confusions(encoder)
        reserved = [len(token) > 2 and token[0] + token[-1] in ("[]", "<>") for token in encoder.tokens]
        self.ordinary_tokens = np.flatnonzero(~np.array(reserved))

    def __call__(
        self, tokens: np.ndarray, maskable: np.ndarray, keys: np.ndarray, rates: np.ndarray | None = None
    ) -> Masked:
        """`tokens` is [rows, length, 4]. A row's result depends only on that row, its key and any rate of its own."""
        length = maskable.shape[1]
        position_keys = mix(keys[:, None], np.arange(length)).ravel()
        ids = np.ascontiguousarray(tokens.reshape(-1, 4).T[:FLAGS])
        flags = tokens[..., FLAGS]

        span_start = maskable & ~np.roll(maskable, 1, axis=1)
        word_start = maskable if self.settings.masking == "char" else maskable & (flags & WORD_START > 0) | span_start
        unit_start = word_start
        if self.settings.masking == "macbert":
            unit_start = word_start & self._ngram_starts(word_start, position_keys) | span_start
        targets = self._choose(unit_start, maskable, position_keys, self.settings.mask_rate if rates is None else rates)
        original = ids[:, targets]
        tallies = Counter(text=int(maskable.sum()), targets=len(targets))
        shown = self._replace(original, word_start.ravel()[targets], position_keys[targets], tallies)

        # A reading chosen by a phrase would give away the phrase's hidden characters.
        phrase = np.cumsum(flags.ravel() & IN_PHRASE == 0)
        broken = np.zeros(phrase[-1] + 1, dtype=bool)
        broken[phrase[targets[(shown != original).any(axis=0)]]] = True
        reset = np.flatnonzero(broken[phrase] & (ids[TOKEN] != self.encoder.unk_id))
        ids[PINYIN, reset] = self.encoder.defaults[PINYIN, ids[TOKEN, reset]]
        changed = (shown != original).any(axis=0)
        ids[:, targets[changed]] = shown[:, changed]
        return Masked(ids, targets, original[TOKEN], tallies)

    @staticmethod
    def _ngram_starts(word_start: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Tiles each row's words with n-grams, and tells for each token whether its word begins one."""
        rows, length = word_start.shape
        sizes = 1 + np.searchsorted(np.cumsum(NGRAM_SHARES)[:-1], uniform(keys, _NGRAM)).reshape(rows, length)
        begins = np.zeros((rows, length + 1), dtype=bool)
        np.put_along_axis(begins, np.minimum(sizes.cumsum(axis=1), length), True, axis=1)
        return np.take_along_axis(begins, word_start.cumsum(axis=1) - 1, axis=1)

    @staticmethod
    def _choose(unit_start: np.ndarray, maskable: np.ndarray, keys: np.ndarray, rates: Any) -> np.ndarray:
        """Takes each row's units in random order up to its budget, and always at least one."""
        starts = np.flatnonzero(unit_start)
        sizes = np.add.reduceat(maskable.ravel(), starts, dtype=np.int64)
        rows = starts // maskable.shape[1]
        order = np.argsort(rows << 40 | (mix(keys[starts], _ORDER) >> np.uint64(24)).astype(np.int64))
        starts, sizes = starts[order], sizes[order]
        text = maskable.sum(axis=1)
        before = bounds_of(sizes)[:-1] - bounds_of(text)[rows]
        # The unit that straddles the budget is taken in proportion, so the rate is exact on average.
        taken = (before == 0) | (before + sizes * uniform(keys[starts], _ROUNDING) < (rates * text)[rows])
        return np.sort(ranges(starts[taken], sizes[taken]))

    def _replace(self, ids: np.ndarray, word_start: np.ndarray, keys: np.ndarray, tallies: Counter[str]) -> np.ndarray:
        """What is shown for the chosen tokens. All tokens of a word get the same treatment."""
        first = np.flatnonzero(word_start)
        sizes = np.diff(first, append=len(word_start))
        word_actions = np.searchsorted(self.thresholds, uniform(keys[first], _ACTION), side="right")
        shown = ids.copy()
        for index, action in enumerate(self.actions):
            words = np.flatnonzero(word_actions == index)
            places = ranges(first[words], sizes[words])
            tallies[action] += len(places)
            if action == "keep" or not len(places):
                continue
            draws = uniform(keys[places], _TOKEN)
            tokens = self.ordinary_tokens[(draws * len(self.ordinary_tokens)).astype(np.int64)]
            if action == "mask":
                tokens[:] = self.encoder.mask_id
            elif action in ("sound", "shape"):
                alike = self.confusions.pick(action, ids[:, places], draws)
                tokens = np.where(alike >= 0, alike, self.encoder.mask_id)
                tallies[f"no_{action}"] += int((alike < 0).sum())
            shown[:, places] = self.encoder.defaults[:, tokens]
            if action == "similar":
                assert self.similar is not None
                picked, is_similar = self.similar.pick(
                    ids[:, places], sizes[words], uniform(keys[first[words]], _CHOICE)
                )
                tallies["no_similar"] += int(sizes[words[~is_similar]].sum())
                words, picked = words[picked >= 0], picked[picked >= 0]
                replacement = self.similar.ids[:, ranges(self.similar.bounds[picked], sizes[words])]
                shown[:, ranges(first[words], sizes[words])] = replacement
        return shown

    def realised_rates(self, tallies: Counter[str]) -> dict[str, float]:
        """Targets as a share of text, each action as a share of targets, and each miss as a share of its action."""
        wholes = {"targets": "text"} | dict.fromkeys(self.actions, "targets")
        wholes |= {f"no_{action}": action for action in self.actions if action in ("similar", "sound", "shape")}
        return {part: round(tallies[part] / max(tallies[whole], 1), 4) for part, whole in wholes.items()}
