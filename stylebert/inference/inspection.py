"""What the tokenizer and the masker make of a text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stylebert.corpus.stored import Corpus, token_rows
from stylebert.errors import InputError
from stylebert.files import model_file, read_lines
from stylebert.noise.masking import Masker
from stylebert.noise.similar_words import SIMILAR_WORDS_FILE, SimilarWords, learn_similar_words, read_similar_words
from stylebert.randomness import derive
from stylebert.readers.documents import in_chunks, read_documents
from stylebert.readers.tables import is_table
from stylebert.settings.commands import InspectSettings
from stylebert.settings.shared import MaskingSettings
from stylebert.text.encoder import WORD_START, TextEncoder
from stylebert.text.lexicon import package_lexicon
from stylebert.text.vocabulary import build_vocabulary, count_pieces


def inspect_texts(texts: Sequence[str], settings: InspectSettings) -> Iterator[dict[str, Any]]:
    """For each text, its tokens with their offsets, words and features."""
    if bool(texts) == bool(settings.data):
        raise InputError("Give either a text or --data FILE.")

    if not settings.mask:
        settings.refuse_given([*MaskingSettings.flags(), "seed"], "without --mask")
    if settings.neighbours and not settings.model:
        raise InputError("--neighbours looks inside a trained model. Name it with --model.")
    given = read_documents([settings.data]) if settings.data and is_table(settings.data) else texts

    def source() -> Iterator[str]:
        if given or not settings.data:
            return iter(given)
        return (line.removesuffix("\n") for _, line in read_lines(Path(settings.data)))

    if settings.model:
        encoder = TextEncoder.load(settings.model)
    else:
        counts = sum((count_pieces("\n".join(chunk)) for chunk in in_chunks(source(), len)), Counter[str]())
        encoder = TextEncoder(build_vocabulary(counts + counts), package_lexicon())  # doubled: one sighting is enough
    encoder = encoder.customized(settings.words, settings.readings)
    masker = Masker(settings, encoder, _similar_words(settings, encoder, source())) if settings.mask else None

    neighbours = None
    if settings.neighbours:
        from stylebert.inference.neighbours import Neighbours  # only this needs torch

        neighbours = Neighbours(str(settings.model), encoder, settings.neighbours)

    number = 0
    for chunk in in_chunks(source(), len):
        encoded = encoder.encode(chunk, boundaries=True, masks=True)
        rows = token_rows(encoded)
        for text, part in zip(chunk, encoded.texts()):
            words = np.cumsum(encoded.flags[part] & WORD_START > 0) - 1
            tokens = [
                _describe(encoder, ids) | {"start": start, "end": end, "word": word}
                for ids, (start, end), word in zip(
                    rows[part].tolist(), encoded.offsets[:, part].T.tolist(), words.tolist()
                )
            ]
            if neighbours:
                for token, ids in zip(tokens, rows[part].tolist()):
                    token["channels"] = neighbours.of(*ids[:3])
            if masker and tokens:
                row = np.pad(rows[part], ((1, 0), (0, 0)))[None]  # the first place stands for [CLS]
                masked = masker(row, np.arange(row.shape[1])[None] > 0, derive(settings.seed, np.array([number])))
                targets = set(masked.targets.tolist())
                for place, token in enumerate(tokens, 1):
                    token |= {
                        "target": place in targets,
                        "shown": _describe(encoder, masked.ids[:, place].tolist()),
                    }
            number += 1
            yield {"text": text, "tokens": tokens}


def _describe(encoder: TextEncoder, ids: list[int]) -> dict[str, Any]:
    lexicon, (token, pinyin, glyph) = encoder.lexicon, ids[:3]
    return {
        "token": encoder.tokens[token],
        "pinyin": lexicon.readings[pinyin] or None,
        "wubi": lexicon.wubi[glyph] or None,
        "chaizi": list(lexicon.chaizi[glyph]) or None,
    }


def _similar_words(settings: InspectSettings, encoder: TextEncoder, texts: Iterator[str]) -> SimilarWords | None:
    if not settings.uses_similar_words:
        return None
    if settings.similar_words:
        return read_similar_words(Path(settings.similar_words), encoder)
    if settings.model and (stored := model_file(settings.model, SIMILAR_WORDS_FILE)):
        return SimilarWords.load(stored)
    corpus = Corpus.from_texts(texts, encoder)
    return learn_similar_words(corpus) if len(corpus) else None
