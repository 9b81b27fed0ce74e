"""Feature channels: each says which symbols stand for a reading or a character."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from stylebert.errors import InputError
from stylebert.modeling.config import StyleBertConfig
from stylebert.registry import Registry
from stylebert.text.encoder import GLYPH, PINYIN, TOKEN
from stylebert.text.lexicon import Lexicon

CHANNELS: Registry["Channel"] = Registry("channel", also="char")


class Channel:
    """`table` has a row for each `pinyin_id` or `glyph_id`. Row 0, and rows past its end, mean "none"."""

    indexed_by = GLYPH
    sub_encoder = "textcnn"

    def table(self, lexicon: Lexicon, config: StyleBertConfig) -> np.ndarray:
        raise NotImplementedError


def register_channel(name: str) -> Callable[[type[Channel]], type[Channel]]:
    def register(channel: type[Channel]) -> type[Channel]:
        CHANNELS[name] = channel()
        return channel

    return register


def symbol_table(spellings: Sequence[str], length: int | None = None) -> np.ndarray:
    """A row of symbols for each spelling, padded with 0, without the empty rows at the end."""
    rows = 1 + max(row for row, spelling in enumerate(spellings) if spelling)
    points = np.array(spellings[:rows], dtype=f"U{length or max(map(len, spellings))}").view(np.uint32)
    return np.unique(points, return_inverse=True)[1].reshape(rows, -1).astype(np.int16)


@register_channel("pinyin")
class Pinyin(Channel):
    indexed_by = PINYIN

    def table(self, lexicon: Lexicon, config: StyleBertConfig) -> np.ndarray:
        return symbol_table(lexicon.readings, length=8)


@register_channel("wubi")
class Wubi(Channel):
    def table(self, lexicon: Lexicon, config: StyleBertConfig) -> np.ndarray:
        return symbol_table(lexicon.wubi)


@register_channel("chaizi")
class Chaizi(Channel):
    def table(self, lexicon: Lexicon, config: StyleBertConfig) -> np.ndarray:
        return symbol_table(lexicon.chaizi)


@register_channel("bigrams")
class Bigrams(Channel):
    """Each token beside its neighbours. Most Chinese words are two characters, so this stands in for the word."""

    indexed_by = TOKEN
    sub_encoder = "pairs"

    def table(self, lexicon: Lexicon, config: StyleBertConfig) -> np.ndarray:
        return np.arange(config.vocab_size)[:, None] % 2**15


@register_channel("syllables")
class Syllables(Channel):
    """Each syllable, without its tone, beside its neighbours: a word as it stays after a homophone typo."""

    indexed_by = PINYIN
    sub_encoder = "pairs"

    def table(self, lexicon: Lexicon, config: StyleBertConfig) -> np.ndarray:
        return np.unique([reading[:-1] for reading in lexicon.readings], return_inverse=True)[1][:, None]


@register_channel("font")
class Font(Channel):
    """A 24x24 image from each font, for the characters that have a Wubi code or components."""

    sub_encoder = "pixels"
    SIDE = 24

    def table(self, lexicon: Lexicon, config: StyleBertConfig) -> np.ndarray:
        if not config.fonts:
            raise InputError("The font channel needs font files. Name them with --fonts.")
        rows = 1 + max(row for row, shapes in enumerate(zip(lexicon.wubi, lexicon.chaizi)) if any(shapes))
        return np.concatenate([self._render(lexicon.characters[:rows], path) for path in config.fonts], axis=1)

    def _render(self, characters: str, path: str) -> np.ndarray:
        from PIL import Image, ImageDraw, ImageFont

        try:
            font = ImageFont.truetype(Path(path), self.SIDE, layout_engine=ImageFont.Layout.BASIC)
        except OSError:
            raise InputError(f"{path}: cannot be read as a font. Give a .ttf, .ttc or .otf file.") from None
        _, top, _, bottom = font.getbbox("国")

        def draw(character: str) -> np.ndarray:
            image = Image.new("L", (self.SIDE, self.SIDE))
            ImageDraw.Draw(image).text((0, (self.SIDE - top - bottom) // 2), character, fill=255, font=font)
            return np.asarray(image).ravel()

        images = np.stack([draw(character) for character in characters])
        images[(images == draw("\U0010ffff")).all(axis=1)] = 0  # the font's box for a missing character
        images[0] = 0
        if not images.any():
            raise InputError(f"{path}: the font has no Chinese characters. Give a CJK font.")
        return images
