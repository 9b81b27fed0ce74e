"""Finding (head, relation, tail) triples in one pass of the encoder.

The head gives each token a row of *factors*, from which any span or pair of spans is scored with no further weights.
A span's score is the product of a query at its first token and a key at its last, as in Su et al.'s GlobalPointer
(arXiv 2208.03054). Relations are scored between the likeliest spans alone, as in Luan et al.'s DyGIE (arXiv
1904.03296), so nothing of the size relations x length x length is ever made.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.encoder import ROW_MULTIPLE, Trace, rotate, rotation_of
from stylebert.modeling.kernels import is_eager_cpu
from stylebert.modeling.model import UNTRACED, StyleBertModel
from stylebert.modeling.packing import Packed
from stylebert.modeling.padded import PaddedBatch
from stylebert.modeling.task_heads import TaskModel
from stylebert.text.triple_tables import FoundColumn, LabelColumn

WIDTH = 64  # of a query or key that all relations share
OWN_WIDTH, ALL_OWN_WIDTHS = 16, 1024  # of each relation's own queries and keys, and of all together
SPAN_PRIOR, LINK_PRIOR = -5.0, -7.0  # nearly every span is no entity, and nearly every pair no relation
# Where only some pairs are labelled, what the labels are silent on counts little, and not at all from this logit on.
UNLABELLED_WEIGHT, BELIEVED = 0.05, -1.0
PLAUSIBLE_TYPE = 0.03  # a type's probability, as a share of the likeliest type's
FAINTEST_ENTITY = 0.01  # a span with a lower probability is not paired, whatever the threshold
_NEVER = -1e4


class Candidates(NamedTuple):
    """The likeliest spans of each sequence: each [sequences, slots]."""

    first: Tensor
    last: Tensor
    used: Tensor


def _own_width(relations: int) -> int:
    return min(OWN_WIDTH, max(2, ALL_OWN_WIDTHS // relations))


def _pick(rows: Tensor, places: Tensor) -> Tensor:
    """[sequences, length, width] at [sequences, places]."""
    return rows.gather(1, places[..., None].expand(-1, -1, rows.shape[-1]))


class Scorer:
    """Scores spans, their types and their relations from the factors of a batch."""

    def __init__(self, factors: Tensor, packed: Packed, relations: int, types: int) -> None:
        self.relations = relations
        longest = max([packed.layout.longest, *(block.length for block in packed.layout.blocks)])
        places, shape = (packed.sequences, packed.positions), (packed.starts.shape[0], longest)
        real = torch.ones_like(packed.positions) if packed.real is None else packed.real.long()
        self.lengths = real.new_zeros(shape[0]).index_add(0, packed.sequences, real)
        self.positions = torch.arange(longest, device=factors.device)
        rows = factors.new_zeros((*shape, factors.shape[1])).index_put(places, factors * real[:, None], accumulate=True)
        # Each part has a half for a span's first token and a half for its last.
        halves = rows.unflatten(-1, (2, -1)).split(self.sizes(relations, types), dim=-1)
        shared, self.edges, self.types, self.roles, self.own = halves
        turned = rotate(
            shared.float().flatten(2).unflatten(-1, (6, WIDTH)), *rotation_of(self.positions, WIDTH, torch.float32)
        )
        self.shared = turned.unflatten(2, (2, 3))

    @staticmethod
    def sizes(relations: int, types: int) -> list[int]:
        return [3 * WIDTH, 1, types, 2 * relations, 2 * relations * _own_width(relations)]

    def spans(self) -> Tensor:
        """[sequences, first, last] logits of being an entity. [CLS] and [SEP] are in none."""
        queries, keys = self.shared[:, :, :, 0].unbind(2)
        scores = queries @ keys.mT * WIDTH**-0.5 + self.edges[:, :, 0] + self.edges[:, :, 1].mT + SPAN_PRIOR
        first, last = self.positions[:, None], self.positions
        return scores.where((first > 0) & (first <= last) & (last < self.lengths[:, None, None] - 1), _NEVER)

    def candidates(self, spans: Tensor, most: int | None = None) -> Candidates:
        """A longer sequence has more, whatever else is in its batch."""
        length = spans.shape[1]
        scores, places = spans.flatten(1).topk(min(most or length**2, self._slots(length), length**2))
        is_due = torch.arange(places.shape[1], device=places.device) < self._slots(self.lengths)[:, None]
        return Candidates(places // length, places % length, is_due & (scores > _NEVER))

    @staticmethod
    def _slots(length: Any) -> Any:
        return 12 + length // 4

    @staticmethod
    def _of_spans(part: Tensor, first: Tensor, last: Tensor) -> Tensor:
        return _pick(part[:, :, 0].flatten(2), first).float() + _pick(part[:, :, 1].flatten(2), last)

    def type_logits(self, first: Tensor, last: Tensor) -> Tensor:
        return self._of_spans(self.types, first, last)

    def links(self, first: Tensor, last: Tensor) -> Tensor:
        """[sequences, head, tail, relation] logits."""
        queries, keys = self._of_spans(self.shared[:, :, :, 1:], first, last).chunk(2, dim=-1)
        as_head, as_tail = self._of_spans(self.roles, first, last).chunk(2, dim=-1)
        scores = (queries @ keys.mT * WIDTH**-0.5 / 2 + LINK_PRIOR)[..., None] + as_head[:, :, None] + as_tail[:, None]
        own = self._of_spans(self.own, first, last).unflatten(-1, (2, self.relations, -1))
        return scores + torch.einsum("bhrd,btrd->bhtr", *own.unbind(2)) * own.shape[-1] ** -0.5 / 2


def triples_by_token(
    factors: Tensor, packed: Packed, counts: tuple[int, int], signatures: list[list[int]], floor: float
) -> Tensor:
    """The triples of each sequence, spread over its tokens' rows, with zeros after them."""
    if not factors.sum(dtype=torch.float32).isfinite():
        return factors[:, :1] * torch.nan
    with torch.autocast(factors.device.type, enabled=False):
        scorer = Scorer(factors, packed, *counts)
        sequences, found = find_triples(scorer, torch.tensor(signatures, device=factors.device), floor)
    ranks = torch.arange(len(found), device=found.device) - torch.searchsorted(sequences, sequences)
    lengths = scorer.lengths[sequences]
    table = found.new_zeros(len(factors), 1 + max((ranks // lengths).tolist(), default=0), len(FoundColumn))
    return table.index_put((packed.starts[sequences] + ranks % lengths, ranks // lengths), found).flatten(1)


def find_triples(scorer: Scorer, signatures: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    """The sequence and a row of `FoundColumn`s for each triple with a probability of at least `floor`.

    `signatures` has a row of (head type, relation, tail type) for each way in which a relation may be used.
    """
    spans = scorer.spans()
    spans = spans.where(spans.sigmoid() >= FAINTEST_ENTITY, _NEVER)
    first, last, used = scorer.candidates(spans, most=max(1, int((spans > _NEVER).sum(dim=(1, 2)).max())))
    chances = spans.flatten(1).gather(1, first * spans.shape[1] + last).sigmoid() * used
    # The geometric mean of the entities' probabilities, as that of the link already doubts them too.
    probabilities = scorer.links(first, last).sigmoid() * (chances[:, :, None] * chances[:, None]).sqrt()[..., None]
    sequence, head, tail, relation = (probabilities >= floor).nonzero().T.contiguous()

    types = scorer.type_logits(first, last)
    types = (types - types.amax(dim=-1, keepdim=True)).exp()
    fits = torch.minimum(types[sequence, head][:, signatures[:, 0]], types[sequence, tail][:, signatures[:, 2]])
    fit, signature = fits.where(relation[:, None] == signatures[:, 1], -1).max(dim=1)
    edges = [side[sequence, entity] for entity in (head, tail) for side in (first, last)]
    found = torch.stack([*edges, signature, probabilities[sequence, head, tail, relation]], dim=1)
    return sequence[fit >= PLAUSIBLE_TYPE], found[fit >= PLAUSIBLE_TYPE]


class StyleBertForTripleExtraction(TaskModel):
    """`logits` are each token's factors, which `Scorer` reads. `labels` is [sequences, rows, `LabelColumn`]."""

    per_token = True

    def __init__(self, config: StyleBertConfig, tokenizer: Any = None) -> None:
        super().__init__(config)
        self.bert = StyleBertModel(config, tokenizer, add_pooling_layer=False)
        self.counts = config.num_labels, len((config.task or {}).get("types") or [""])
        self.classifier = nn.Linear(config.hidden_size, 2 * sum(Scorer.sizes(*self.counts)))
        self.post_init()

    def logits(self, packed: Packed, trace: Trace = UNTRACED) -> Tensor:
        hidden = self.head_dropout(self.bert.encode(packed, None, trace))
        if not is_eager_cpu(hidden):
            return self.classifier(hidden)
        # A CPU builds and keeps a kernel for each shape.
        return self.classifier(F.pad(hidden, (0, 0, 0, -len(hidden) % ROW_MULTIPLE)))[: len(hidden)]

    def outputs(self, batch: PaddedBatch, labels: Tensor | None) -> Any:
        logits = self.logits(batch.packed, batch.trace)
        loss = None if labels is None else self.summed_loss(logits, labels, batch.packed) / len(labels)
        return self.output_class(loss, batch.repad(logits), **batch.traced())

    def summed_loss(self, logits: Tensor, labels: Tensor, packed: Packed | None) -> Tensor:
        assert packed is not None
        with torch.autocast(logits.device.type, enabled=False):
            scorer = Scorer(logits, packed, *self.counts)
            gold = _Gold(labels, len(scorer.positions))
            spans = scorer.spans()
            # The labelled entities are always candidates, beside the spans that would be mistaken for them.
            candidates = scorer.candidates(spans.detach() - _NEVER * gold.entities)
            return (
                _binary_loss(spans, gold.entities, gold.span_weights() * (spans > _NEVER))
                + _binary_loss(scorer.links(*candidates[:2]), *gold.links(candidates, scorer.relations))
                + gold.type_loss(scorer)
            )


def _binary_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    weights = weights.where((weights == 1) | (logits < BELIEVED), 0)
    return F.binary_cross_entropy_with_logits(logits, targets.float(), weights, reduction="sum")


class _Gold:
    """A batch's labels, as targets and weights. An entity that its window lacks is at 0, where no span is."""

    def __init__(self, labels: Tensor, length: int) -> None:
        self.length, self.counted = length, labels[:, 0, LabelColumn.PARTIAL] >= 0
        self.labels = labels = labels.clamp(min=0)
        self.is_partial = labels[:, 0, LabelColumn.PARTIAL] > 0
        self.is_meant = labels[..., LabelColumn.MEANT] > 0
        self.first = labels[..., LabelColumn.HEAD_FIRST : LabelColumn.TAIL_FIRST + 1 : 2]  # [sequences, rows, 2]
        self.last = labels[..., LabelColumn.HEAD_LAST : LabelColumn.TAIL_LAST + 1 : 2]
        places, is_there = (self.first * length + self.last).flatten(1), self.first > 0
        self.entities = _marked(places, (is_there & self.is_meant[..., None]).flatten(1), length**2)
        self.mentions = _marked(places, is_there.flatten(1), length**2).unflatten(1, (length, length))
        self.entities = self.entities.unflatten(1, (length, length))
        positions = torch.arange(length, device=labels.device)
        covered = ((self.first[..., None] <= positions) & (positions <= self.last[..., None])).flatten(1, 2).any(dim=1)
        so_far = (covered & (positions > 0)).cumsum(dim=1)
        self.touches = so_far[:, None] > F.pad(so_far, (1, -1))[:, :, None]  # whether a span overlaps a mention

    def _weights(self, is_sure: Tensor) -> Tensor:
        shape = (-1, *[1] * (is_sure.ndim - 1))
        return torch.where(is_sure | ~self.is_partial.view(shape), 1.0, UNLABELLED_WEIGHT) * self.counted.view(shape)

    def span_weights(self) -> Tensor:
        return self._weights(self.touches) * (self.entities | ~self.mentions)

    def links(self, candidates: Candidates, relations: int) -> tuple[Tensor, Tensor]:
        first, last, used = candidates
        slots = used.shape[1]
        is_slot = (self.first[..., None] == first[:, None, None]) & (self.last[..., None] == last[:, None, None])
        is_slot = is_slot & used[:, None, None]
        head, tail = is_slot.int().argmax(dim=-1).unbind(2)
        is_there, pairs = is_slot.any(dim=-1).all(dim=-1), head * slots + tail
        # The last relation is none at all.
        triples = pairs * (relations + 1) + self.labels[..., LabelColumn.RELATION]
        targets, mentioned = (
            _marked(triples, rows, slots**2 * (relations + 1)).view(-1, slots, slots, relations + 1)
            for rows in (is_there & self.is_meant, is_there)
        )
        is_amiss = (self.touches & ~self.mentions).flatten(1).gather(1, first * self.length + last)
        is_sure = targets.any(dim=-1) | is_amiss[:, :, None] | is_amiss[:, None]
        weights = self._weights(is_sure) * (used[:, :, None] & used[:, None])
        return targets[..., :-1], weights[..., None] * (targets | ~mentioned)[..., :-1]

    def type_loss(self, scorer: Scorer) -> Tensor:
        logits = scorer.type_logits(self.first.flatten(1), self.last.flatten(1))
        types = self.labels[..., LabelColumn.HEAD_TYPE : LabelColumn.TAIL_TYPE + 1]
        losses = F.cross_entropy(logits.flatten(0, 1), types.flatten(), reduction="none")
        return (losses * ((self.first > 0) & self.is_meant[..., None]).flatten()).sum()


def _marked(places: Tensor, wanted: Tensor, size: int) -> Tensor:
    """[sequences, size]: true at the wanted ones of [sequences, n] places."""
    return wanted.new_zeros((len(places), size + 1)).scatter(1, places.where(wanted, size), True)[:, :size]
