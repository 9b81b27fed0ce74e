"""The fusion embedding."""

from contextlib import nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylebert.errors import InputError
from stylebert.modeling.channels import CHANNELS
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.kernels import dropout, is_eager_cpu
from stylebert.modeling.packing import Packed
from stylebert.modeling.speller import Speller
from stylebert.modeling.sub_encoders import SUB_ENCODERS
from stylebert.text.encoder import GLYPH, TOKEN
from stylebert.text.lexicon import Lexicon

# For this many batches, encoding the rows that they use is quicker than folding the whole table first.
FOLD_AFTER_CALLS = 16
SYMBOL_STD = 0.3
PAIR_STD = 0.02  # most pairs are rare, and a rare one should say next to nothing
# The default features of [UNK], which can be any character, and of tokens that the model knows nothing about.
NO_DEFAULT = -1


def build_tables(config: StyleBertConfig, lexicon: Lexicon, names: list[str]) -> dict[str, np.ndarray]:
    """The tables of the named channels. Their shapes are recorded in the config."""
    if config.rows_digest not in (None, lexicon.row_digest):
        raise InputError("This config was made for another lexicon. Pass the model's own tokenizer as `tokenizer=`.")
    tables = {name: CHANNELS[name].table(lexicon, config) for name in names}
    for name, table in tables.items():
        if table.ndim != 2 or table.dtype.kind not in "iub" or not 0 <= table.min() <= table.max() < 2**15:
            raise InputError(f"The {name} channel's table must be a matrix of whole numbers from 0 to 32,767.")
    shapes = {name: [*table.shape, int(table.max()) + 1] for name, table in tables.items()}
    config.table_shapes = (config.table_shapes or {}) | shapes
    config.rows_digest = lexicon.row_digest
    return tables


class FeatureChannel(nn.Module):
    """One channel's table, its sub-encoder and its block of the fusion matrix."""

    table: Tensor
    fixed: Tensor | None

    def __init__(self, name: str, config: StyleBertConfig) -> None:
        super().__init__()
        assert config.table_shapes is not None
        rows, length, alphabet = config.table_shapes[name]
        kind = (config.sub_encoders or {}).get(name, CHANNELS[name].sub_encoder)
        self.indexed_by = CHANNELS[name].indexed_by
        self.register_buffer("table", torch.zeros(rows, length, dtype=torch.uint8 if alphabet <= 256 else torch.int32))
        self.sub_encoder = SUB_ENCODERS[kind](alphabet, length, config.feature_size)
        self.projection = nn.Linear(self.sub_encoder.output_size, config.hidden_size, bias=False)
        self.register_buffer("fixed", None, persistent=False)
        self._folded: tuple[list, Tensor] | None = None
        self._calls = 0

    @torch.no_grad()
    def start(self, table: np.ndarray) -> None:
        """Fills the table, and initialises every layer of the sub-encoder, which transformers would not."""
        self.table.copy_(torch.from_numpy(table))
        for part in self.sub_encoder.modules():
            if reset := getattr(part, "reset_parameters", None):
                reset()
            if isinstance(part, nn.Embedding):
                part.weight.mul_(PAIR_STD if self.sub_encoder.reads_neighbours else SYMBOL_STD)

    def train(self, mode: bool = True) -> "FeatureChannel":
        self._folded, self._calls = None, 0
        return super().train(mode)

    def encode(self, symbols: Tensor) -> Tensor:
        """A unit vector for each row of symbols, so that the projection learns at the pace of an embedding."""
        # Outside training the vectors are constants, and must not depend on whether they were folded yet.
        with nullcontext() if self.training else torch.autocast(symbols.device.type, enabled=False):
            vectors = self.sub_encoder(symbols.long())
        size = vectors.shape[-1]
        return F.layer_norm(vectors, (size,)) * (symbols.amax(dim=1, keepdim=True) > 0) * size**-0.5

    def _encode_trimmed(self, symbols: Tensor) -> Tensor:
        """Most rows are far shorter than the longest, so the few long ones run apart."""
        if not self.sub_encoder.ignores_padding:
            return self.encode(symbols)
        # Up to the last symbol, as a table may have zeros before it.
        lengths = (
            ((symbols > 0) * torch.arange(1, symbols.shape[1] + 1, device=symbols.device)).amax(dim=1).clamp_(min=1)
        )
        usual, longest = int(lengths.kthvalue(1 + len(lengths) * 9 // 10).values), int(lengths.max())
        vectors = self.encode(symbols[:, : usual if longest > usual + 2 else longest])
        if longest > usual + 2:
            long_rows = (lengths > usual).nonzero().squeeze(1)
            vectors = vectors.index_copy(0, long_rows, self.encode(symbols[long_rows, :longest]))
        return vectors

    def fix(self) -> None:
        """Replaces the sub-encoder by its results for good, as an exported graph needs."""
        with torch.no_grad():
            self.fixed = None if self.sub_encoder.reads_neighbours else self._fold()

    def _fold(self) -> Tensor:
        """The vectors of the whole table, kept for as long as the weights stay as they are."""
        weights = [(p.data_ptr(), 0 if p.is_inference() else p._version) for p in self.sub_encoder.parameters()]
        if self._folded is None or self._folded[0] != weights:
            self._folded = weights, torch.cat([self._encode_trimmed(part) for part in self.table.split(4096)])
        return self._folded[1]

    def _encode_in_context(self, rows: Tensor, follows: Tensor | None) -> Tensor:
        own = self.table[rows].long()
        joined = own * 0 if follows is None else follows[:, None]
        return self.sub_encoder(torch.cat([own.roll(1, 0) * joined, own, (own * joined).roll(-1, 0)], dim=1))

    def forward(self, rows: Tensor, follows: Tensor | None = None) -> Tensor:
        """`follows` is true where a token goes on from the one before. Without it, each stands alone."""
        rows = rows * (rows < len(self.table))
        if self.sub_encoder.reads_neighbours:
            return self._encode_in_context(rows, follows)
        if self.fixed is not None:
            return F.embedding(rows, self.fixed)
        if not (self.training or torch.is_grad_enabled() or torch.compiler.is_compiling()):
            self._calls += 1
            if self._calls > FOLD_AFTER_CALLS:
                return F.embedding(rows, self._fold())
        if not is_eager_cpu(rows):
            is_few = len(rows) < len(self.table)
            return self.encode(self.table[rows]) if is_few else F.embedding(rows, self.encode(self.table))
        distinct, inverse = rows.unique(return_inverse=True)
        # Repeats of row 0 round the count up, so that the matrix kernels are reused between steps.
        distinct = F.pad(distinct, (0, -len(distinct) % 64 if self.training else 0))
        return F.embedding(inverse, self._encode_trimmed(self.table[distinct]).float())


class FusionEmbeddings(nn.Module):
    """Concatenates the channels and projects them, then adds positions and segments as BERT does.

    The char block of the projection is the identity: any other matrix could be folded into the char table.
    """

    default_features: Tensor
    left_out: tuple[str, ...] = ()  # channels that are knocked out, for a head that reads them too
    is_compiled_alone = True

    def __init__(self, config: StyleBertConfig) -> None:
        super().__init__()
        if config.positions not in ("absolute", "rotary"):
            raise InputError(f"Unknown positions {config.positions!r}. Choose absolute or rotary.")
        size = config.hidden_size
        self.word_embeddings = nn.Embedding(config.vocab_size, size, padding_idx=config.pad_token_id)
        absolute = config.positions == "absolute"
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, size) if absolute else None
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, size)
        self.LayerNorm = nn.LayerNorm(size, eps=config.layer_norm_eps)
        self.dropout_rate = config.hidden_dropout_prob
        self.has_char = "char" in config.channels
        self.channels = nn.ModuleDict(
            {name: FeatureChannel(name, config) for name in config.channels if name != "char"}
        )
        self.speller = Speller(*config.speller_shape) if config.speller_shape else None
        # Each token's pinyin and glyph rows when it stands alone.
        self.register_buffer("default_features", torch.full((2, config.vocab_size), NO_DEFAULT, dtype=torch.int32))

    def feature_channels(self) -> list[FeatureChannel]:
        return [channel for channel in self.channels.values() if isinstance(channel, FeatureChannel)]

    def fuse_features(self, ids: Tensor, follows: Tensor | None = None) -> Tensor:
        """What the feature channels add for [3, tokens] ids."""
        channels = self.feature_channels()
        weight = torch.cat([channel.projection.weight for channel in channels], dim=1)
        vectors = torch.cat([channel(ids[channel.indexed_by], follows) for channel in channels], dim=1)
        return F.linear(vectors.to(weight.dtype), weight)

    def vocabulary_ids(self) -> Tensor:
        """[3, vocabulary] ids of every token, with its default features."""
        tokens = torch.arange(self.default_features.shape[1], device=self.default_features.device)
        return torch.cat([tokens[None], self.default_features.long().clamp(min=0)])

    def forward(self, packed: Packed, features: Tensor | None = None) -> Tensor:
        hidden = self.word_embeddings(packed.ids[TOKEN]) if packed.token_vectors is None else packed.token_vectors
        if self.speller is not None:
            hidden = hidden + self.speller.correction(packed, self.word_embeddings.weight)
        if not self.has_char:
            # [MASK], Latin and punctuation have no features, so they keep their own embeddings.
            hidden = hidden * (packed.ids[GLYPH] == 0).unsqueeze(1)
        if len(self.channels):
            hidden = hidden + (self.fuse_features(packed.ids, packed.follows()) if features is None else features)
        hidden = hidden + self.token_type_embeddings(packed.token_types)
        if self.position_embeddings is not None:
            hidden = hidden + self.position_embeddings(packed.positions)
        return dropout(self.LayerNorm(hidden), self.dropout_rate * self.training)
