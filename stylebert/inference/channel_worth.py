"""What a trained model loses when a channel is knocked out, overall and where a channel ought to matter most."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy import stats

from stylebert.errors import InputError
from stylebert.inference.held_out import HeldOut
from stylebert.inference.jackknife import Score, covariances, mean_score, task_score
from stylebert.inference.predictor import Predictor
from stylebert.modeling.channel_shares import channel_names, embedding_shares, knocked_out
from stylebert.readers.documents import in_chunks
from stylebert.tasks.base import Record
from stylebert.text.encoder import GLYPH, PINYIN, TOKEN, TextEncoder
from stylebert.text.lexicon import common_characters

KINDS = ("rare", "out_of_vocabulary", "polyphonic")
Scores = dict[str, tuple[int, Score]]  # `all` and each kind that occurs: how many were scored, and their score


def character_kinds(encoder: TextEncoder, ids: np.ndarray) -> np.ndarray:
    """For [3, ...] ids, [KINDS, ...] whether each is of that kind.

    Nearly every sentence has a character with several readings, so one counts as polyphonic only where it is not
    read in its usual way. Only there does its pinyin say more than the character does.
    """
    lexicon, common = encoder.lexicon, set(common_characters())
    is_common = np.array([lexicon.simplify(character) in common for character in lexicon.characters])
    is_han, is_unknown = ids[GLYPH] > 0, ids[TOKEN] == encoder.unk_id
    is_rare = ~is_common[ids[GLYPH]] & ~is_unknown
    return is_han & np.stack([is_rare, is_unknown, ids[PINYIN] != lexicon.reading_rows[ids[GLYPH]]])


def _subsets(kinds: np.ndarray) -> dict[str, np.ndarray]:
    members = {"all": np.arange(kinds.shape[1])} | dict(zip(KINDS, map(np.flatnonzero, kinds)))
    return {name: rows for name, rows in members.items() if len(rows)}


def worth_on_rows(predictor: Predictor, records: list[Record]) -> dict[str, Any]:
    """A row is of a kind if it holds such a character."""
    task, parts = predictor.task, []
    for chunk in in_chunks(("\n".join(record.texts) for record in records), len):
        encoded = task.encoder.encode(chunk)
        kinds = character_kinds(task.encoder, encoded.ids)
        parts += [kinds[:, text].any(axis=1) for text in encoded.texts()]
    subsets = _subsets(np.array(parts).T)

    def score() -> Scores:
        predictions = predictor.predict(records)
        return {
            name: (len(own), task_score(task, task.metric, [records[i] for i in own], [predictions[i] for i in own]))
            for name, own in subsets.items()
        }

    return {"channels": {"metric": task.metric, "unit": "rows"} | _worth(predictor.model, score, sign=1)}


def worth_on_text(held_out: HeldOut, dtype: torch.dtype) -> dict[str, Any]:
    """A masked token is of a kind if it is such a character or stands next to one, as a mask hides its features."""

    def score() -> Scores:
        targets = held_out.targets(dtype)
        subsets = _subsets(character_kinds(held_out.encoder, targets.ids).max(axis=2))
        return {name: (len(own), mean_score(targets.losses[own], targets.groups[own])) for name, own in subsets.items()}

    return {"channels": {"metric": "loss", "unit": "targets"} | _worth(held_out.model, score, sign=-1)}


def _worth(model: Any, score: Callable[[], Scores], sign: int) -> dict[str, Any]:
    """`sign` is 1 if a higher score is better. A positive worth always means that the channel helps."""
    embeddings = model.base_model.embeddings
    names, features = channel_names(embeddings), list(embeddings.channels)
    if len(names) < 2:
        raise InputError(f"The model's only channel is {names[0]}, so there is none to compare. Omit --by-channel.")
    choices = [[name] for name in names] + [features] * (1 < len(features) < len(names))
    whole = score()
    on: dict[str, Any] = {
        kind: {"count": count, "score": own["value"], "without": {}} for kind, (count, own) in whole.items()
    }
    for choice, way in product(choices, ("averaged", "zeroed")):
        with knocked_out(embeddings, choice, to_mean=way == "averaged"):
            for kind, (_, reduced) in score().items():
                entry = on[kind]["without"].setdefault(",".join(choice), {})
                entry[way] = _difference(whole[kind][1], reduced, sign)
    return {"shares": embedding_shares(embeddings), "on": on}


def _difference(whole: Score, reduced: Score, sign: int) -> dict[str, float | None]:
    worth = sign * whole["value"] - sign * reduced["value"]
    if whole["groups"] < 2:
        return {"score": reduced["value"], "worth": worth, "low": None, "high": None}
    variance = covariances(np.subtract([whole["replicates"]], [reduced["replicates"]])).item()
    margin = float(stats.t.ppf(0.975, whole["groups"] - 1) * variance**0.5)
    return {"score": reduced["value"], "worth": worth, "low": worth - margin, "high": worth + margin}
