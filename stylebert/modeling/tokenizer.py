"""`StyleBertTokenizer`: transformers' BERT tokenizer, with `pinyin_ids` and `glyph_ids` beside `input_ids`."""

from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from transformers import BatchEncoding, BertTokenizer

from stylebert.arrays import bounds_of
from stylebert.errors import InputError
from stylebert.text.encoder import TextEncoder
from stylebert.text.lexicon import LEXICON_FILE, Lexicon, package_lexicon, stored_lexicon
from stylebert.text.vocabulary import set_text_rules

FEATURE_NAMES = ("pinyin_ids", "glyph_ids")


class StyleBertTokenizer(BertTokenizer):
    """Loads from a StyleBERT folder or any BERT checkpoint.

    `words` is a file in jieba's dictionary format, and `readings` a file of lines like `银行 yin2 hang2`.
    Both are saved with the tokenizer.
    """

    vocab_files_names = {**BertTokenizer.vocab_files_names, "lexicon_file": LEXICON_FILE}
    model_input_names = ["input_ids", "token_type_ids", "attention_mask", *FEATURE_NAMES]

    def __init__(
        self,
        vocab: str | dict[str, int] | None = None,
        lexicon_file: str | None = None,
        lexicon: Lexicon | None = None,
        words: str | Path | None = None,
        readings: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        vocab = vocab or kwargs.get("vocab_file")
        if not vocab:
            raise InputError("No vocabulary. Use StyleBertTokenizer.from_pretrained with a BERT or StyleBERT model.")
        kwargs.pop("model_input_names", None)
        super().__init__(vocab=vocab, **kwargs)
        set_text_rules(self._tokenizer)
        self.do_lower_case = self.init_kwargs["do_lower_case"] = self._tokenizer.normalizer.lowercase
        if not (lexicon or lexicon_file) and self.name_or_path and Path(self.name_or_path).is_dir():
            stored_lexicon(self.name_or_path)  # refuses a StyleBERT folder that has lost it
        lexicon = lexicon or (Lexicon.load(lexicon_file) if lexicon_file else package_lexicon())
        self._encoder = TextEncoder(
            self._tokenizer.get_vocab(with_added_tokens=False), lexicon.customized(words, readings)
        )

    @classmethod
    def from_encoder(cls, encoder: TextEncoder, **kwargs: Any) -> "StyleBertTokenizer":
        tokenizer = cls(vocab=encoder.vocabulary, lexicon=encoder.lexicon, **kwargs)
        tokenizer.add_tokens(sorted(encoder.added, key=encoder.added.__getitem__))
        return tokenizer

    @property
    def encoder(self) -> TextEncoder:
        """The same vocabulary and lexicon, as the models and the command line use them."""
        added = {token: row for token, row in self.get_added_vocab().items() if token not in self._encoder.vocabulary}
        if added != self._encoder.added:
            self._encoder = TextEncoder(self._encoder.vocabulary, self._encoder.lexicon, added)
        return self._encoder

    def _save_pretrained(self, save_directory: str | Path, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        path = Path(save_directory, LEXICON_FILE)
        path.write_text(self._encoder.lexicon.to_json(), encoding="utf-8")
        return (*super()._save_pretrained(save_directory, *args, **kwargs), str(path))

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> BatchEncoding:
        return_tensors = kwargs.pop("return_tensors", None)
        split = kwargs.get("is_split_into_words", False)
        batched = not isinstance(text, str) and not (split and (not text or isinstance(text[0], str)))
        if not batched:
            text, text_pair = [text], [text_pair] if text_pair else None
        text, text_pair = self._fold(text), text_pair and self._fold(text_pair)
        encoded = super()._encode_plus(text, text_pair, **kwargs)

        samples: list[Any]
        if text_pair:
            samples = list(zip(text, text_pair))
        else:
            samples = [(t,) if isinstance(t, str) or (split and (not t or isinstance(t[0], str))) else t for t in text]
        encoded.update(zip(FEATURE_NAMES, self._features(encoded, samples, split)))
        if not batched and return_tensors is None and not kwargs.get("return_overflowing_tokens"):
            rows = {name: value[0] if isinstance(value[0], list) else value for name, value in encoded.items()}
            return BatchEncoding(rows, encoded.encodings)
        return encoded.convert_to_tensors(return_tensors)

    def _fold(self, nested: Any) -> Any:
        if isinstance(nested, str):
            return self._encoder.fold(nested)
        if not isinstance(nested, list | tuple):
            raise InputError(f"Texts must be strings or lists of strings, not {type(nested).__name__}.")
        return type(nested)(map(self._fold, nested))

    def _features(self, encoded: BatchEncoding, samples: list, split: bool) -> list[list[list[int]]]:
        """Reads each whole text, then gives every one-character token its character's rows."""
        texts = ["".join(part) if split else part for sample in samples for part in sample]
        features = self._encoder.character_features("\n".join(texts) + "\n")
        text_starts = bounds_of([len(text) + 1 for text in texts]).tolist()
        first_text = bounds_of([len(sample) for sample in samples]).tolist()

        characters: list[list[int]] = []  # -1, the last line end, has no features
        for encoding, sample in zip(encoded.encodings, encoded.get("overflow_to_sample_mapping", range(len(samples)))):
            starts = text_starts[first_text[sample] : first_text[sample + 1]]
            if split:
                words = [bounds_of([len(word) for word in part]) + at for part, at in zip(samples[sample], starts)]
                # The type id, unlike the sequence id, is set in overflowing windows too.
                bases = [0 if w is None else words[t][w] for t, w in zip(encoding.type_ids, encoding.word_ids)]
                characters.append([at + s if e - s == 1 else -1 for at, (s, e) in zip(bases, encoding.offsets)])
            else:
                spans = zip(encoding.type_ids, encoding.offsets)
                characters.append([starts[t] + s if e - s == 1 else -1 for t, (s, e) in spans])
        edges = bounds_of([len(row) for row in characters]).tolist()
        gathered = features[:, np.fromiter(chain.from_iterable(characters), dtype=np.int64)].tolist()
        return [[flat[start:end] for start, end in pairwise(edges)] for flat in gathered]

    def _pad(self, encoded_inputs: Any, *args: Any, **kwargs: Any) -> dict:
        padded = super()._pad(encoded_inputs, *args, **kwargs)
        on_left = (kwargs.get("padding_side") or self.padding_side) == "left"
        for name in FEATURE_NAMES:
            if name in padded:
                zeros = [0] * (len(padded["input_ids"]) - len(padded[name]))
                padded[name] = [*zeros, *padded[name]] if on_left else [*padded[name], *zeros]
        return padded
