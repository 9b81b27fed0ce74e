"""What each channel puts into a character's embedding, and a model with some channels knocked out."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from stylebert.errors import InputError
from stylebert.modeling.embeddings import FusionEmbeddings
from stylebert.text.encoder import GLYPH, TOKEN


def channel_names(embeddings: FusionEmbeddings) -> list[str]:
    return ["char"] * embeddings.has_char + list(embeddings.channels)


def han_ids(embeddings: FusionEmbeddings) -> Tensor:
    """[3, characters] ids of the vocabulary's Han characters."""
    ids = embeddings.vocabulary_ids()
    return ids[:, ids[GLYPH] > 0]


@torch.no_grad()
def channel_vectors(embeddings: FusionEmbeddings, ids: Tensor) -> dict[str, Tensor]:
    """The terms whose sum is the token embedding of Han characters with these [3, characters] ids."""
    vectors = {"char": embeddings.word_embeddings.weight[ids[TOKEN]].float()} if embeddings.has_char else {}
    for name, channel in zip(embeddings.channels, embeddings.feature_channels(), strict=True):
        vectors[name] = channel(ids[channel.indexed_by]).float() @ channel.projection.weight.float().T
    return vectors


def shares_of(deviations: dict[str, Tensor]) -> dict[str, float]:
    """Each channel's part of the summed squares."""
    squares = {name: float(vectors.square().sum()) for name, vectors in deviations.items()}
    return {name: value / (sum(squares.values()) or 1) for name, value in squares.items()}


def embedding_shares(embeddings: FusionEmbeddings) -> dict[str, float]:
    """How much of the variance between the Han characters' embeddings each channel supplies. They add up to 1.

    Variance, not length: a vector that a channel adds to every character alike tells none of them apart.
    """
    vectors = channel_vectors(embeddings, han_ids(embeddings))
    return shares_of({name: rows - rows.mean(dim=0) for name, rows in vectors.items()})


@contextmanager
def knocked_out(embeddings: FusionEmbeddings, names: Collection[str], to_mean: bool = False) -> Iterator[None]:
    """Meanwhile these channels add nothing. Without `char`, tokens that have no features keep their embeddings.

    A channel also learns a vector that it adds to all characters alike, which the model misses though it says
    nothing of any. With `to_mean`, each character gets the channel's mean, so only what tells them apart is lost.
    """
    if unknown := [name for name in names if name not in channel_names(embeddings)]:
        raise InputError(f"The model has no {unknown[0]!r} channel. It has {', '.join(channel_names(embeddings))}.")
    ids = han_ids(embeddings)
    with ExitStack() as undo:

        def replace(module: nn.Module, name: str, value: object) -> None:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)

        with torch.no_grad():
            for name, channel in zip(embeddings.channels, embeddings.feature_channels(), strict=True):
                if name in names:
                    mean = channel(ids[channel.indexed_by]).float().mean(dim=0) * to_mean
                    undo.enter_context(channel.register_forward_hook(partial(_in_place_of_vectors, mean)))
            if "char" in names and to_mean:  # a copy, as the output layer may share the table
                table = embeddings.word_embeddings.weight.clone()
                table[ids[TOKEN]] = table[ids[TOKEN]].mean(dim=0)
                replace(embeddings, "word_embeddings", nn.Embedding.from_pretrained(table))
            elif "char" in names:
                replace(embeddings, "has_char", False)
        replace(embeddings, "left_out", tuple(names))
        yield


def _in_place_of_vectors(mean: Tensor, channel: nn.Module, inputs: object, vectors: Tensor) -> Tensor:
    """A token that has no symbols in the channel keeps its zeros."""
    return mean * vectors.any(dim=1, keepdim=True)
