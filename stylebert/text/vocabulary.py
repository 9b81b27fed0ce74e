"""WordPiece vocabularies: read from a checkpoint or built from a corpus, and how text is matched to them."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from stylebert.arrays import code_points
from stylebert.errors import InputError
from stylebert.files import model_file, read_stored_json
from stylebert.text.lexicon import CODE_POINTS, common_characters

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
ENTITY_MARKERS = ("[unused1]", "[unused2]", "[unused3]", "[unused4]")
MAX_CORPUS_WORDS = 2000
MAX_CORPUS_CHARACTERS = 30_000
MIN_WORD_COUNT = 50

# Stand-ins for marks that a vocabulary lacks, as bert-base-chinese's does.
_MARK_STAND_INS = dict(zip("“”‘’—–―…`", "\"\"''---⋯'"))
# Radicals that PDF extraction leaves in place of characters, and that NFKC does not map.
_RADICALS = dict(
    zip(
        "⺠⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻪⻬⻮⻰⻳",
        "民西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄黾齐齿龙龟",
    )
)
# Han that BERT's own rule does not set apart.
_OTHER_HAN = Regex(r"[\x{3007}\x{2B820}-\x{2F7FF}\x{30000}-\x{3FFFF}]")
_ALPHANUMERIC = re.compile(r"[0-9A-Za-z]{2,20}")


@cache
def _han_variants() -> dict[str, str]:
    points = (*range(0x2E80, 0x2FD6), *range(0xF900, 0xFB00), *range(0x2F800, 0x2FA1E))
    return {chr(point): unicodedata.normalize("NFKC", chr(point)) for point in points} | _RADICALS


def folding_table(vocabulary: Mapping[str, int]) -> np.ndarray:
    """Code point to code point, so that offsets into the folded text are offsets into the original."""
    table = np.arange(CODE_POINTS, dtype=np.uint32)
    table[0xD800:0xE000] = 0xFFFD  # lone surrogates; BERT's cleaning drops U+FFFD
    marks = {old: new for old, new in _MARK_STAND_INS.items() if old not in vocabulary and new in vocabulary}
    folds = _han_variants() | marks
    table[code_points("".join(folds))] = code_points("".join(folds.values()))
    return table


def set_text_rules(backend: Tokenizer) -> None:
    """Lower-cases exactly when the vocabulary has no capitals, whatever the checkpoint's settings say."""
    backend.normalizer = normalizers.BertNormalizer(lowercase=backend.token_to_id("A") is None)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(_OTHER_HAN, "isolated"), pre_tokenizers.BertPreTokenizer()]
    )


def wordpiece(vocabulary: Mapping[str, int]) -> Tokenizer:
    backend = Tokenizer(models.WordPiece(dict(vocabulary), unk_token="[UNK]"))
    set_text_rules(backend)
    return backend


def load_vocabulary(model: str | Path) -> tuple[dict[str, int], dict[str, int]]:
    """A checkpoint's WordPiece vocabulary, and the tokens that were added to it."""
    vocabulary: dict[str, int] = {}
    added: dict[str, int] = {}
    if path := model_file(model, "tokenizer.json"):
        stored = read_stored_json(path)
        if isinstance(stored.get("model", {}).get("vocab"), dict):
            vocabulary = stored["model"]["vocab"]
        added = {token["content"]: token["id"] for token in stored.get("added_tokens", ())}
    elif path := model_file(model, "vocab.txt"):
        # Not splitlines(): U+2028 is a token.
        tokens = path.read_text("utf-8", "replace").removesuffix("\n").split("\n")
        vocabulary = {token: row for row, token in enumerate(tokens)}
    if not all(token in vocabulary for token in SPECIAL_TOKENS):
        raise InputError(f"{model}: no BERT vocabulary (vocab.txt or tokenizer.json). Give a BERT or StyleBERT model.")
    return vocabulary, {token: row for token, row in added.items() if token not in SPECIAL_TOKENS}


def count_pieces(text: str) -> Counter[str]:
    """Counts of the characters and the Latin or numeric words of a text."""
    counts = np.bincount(code_points(text))
    pieces = Counter({chr(point): int(counts[point]) for point in np.flatnonzero(counts)})
    pieces.update(map(str.lower, _ALPHANUMERIC.findall(text)))
    return pieces


def build_vocabulary(counts: Counter[str]) -> dict[str, int]:
    """ASCII, the common characters, and what `count_pieces` found more than once. It has no `##` Han pieces."""
    splitter = wordpiece({"[UNK]": 0})
    ranked = sorted(counts, key=lambda piece: (-counts[piece], piece))
    words = [piece for piece in ranked if len(piece) > 1 and counts[piece] >= MIN_WORD_COUNT]
    seen = [piece for piece in ranked if len(piece) == 1 and counts[piece] > 1][:MAX_CORPUS_CHARACTERS]
    fold = folding_table({})
    pieces = set(words[:MAX_CORPUS_WORDS])
    for character in {*string.printable, *"，。、；：？！“”‘’（）《》—…", *common_characters(), *seen}:
        normalized = splitter.normalizer.normalize_str(chr(fold[ord(character)])).strip()
        joins_words = (
            len(splitter.pre_tokenizer.pre_tokenize_str(f"a{splitter.normalizer.normalize_str(character)}")) == 1
        )
        pieces.update(normalized)
        pieces.update(f"##{part}" for part in normalized if joins_words)
    return {token: row for row, token in enumerate([*SPECIAL_TOKENS, *ENTITY_MARKERS, *sorted(pieces)])}
