"""Groups of settings that several commands take."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stylebert.settings.base import Name, Names, Settings, setting, split_pairs

BERT = "google-bert/bert-base-chinese"
REPLACEMENTS = ("mask", "random", "keep", "similar", "sound", "shape")
Workers = Annotated[int, Field(ge=0)] | None
WORKERS_HELP = "processes for data work (default: automatic)"


def _separator(value: Any) -> Any:
    if isinstance(value, str) and (not value or set(value) & set('"\r\n')):
        raise ValueError("a separator cannot be empty, a quote or a line end")
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value) if isinstance(value, str) else value


class ColumnSettings(Settings):
    HEADING = "reading the data"
    columns: Names | None = setting(
        None, "the file's columns in order (text,label; _ skips one), or their names (text=NAME,label=NAME)"
    )
    separator: Annotated[str, BeforeValidator(_separator)] | None = setting(
        None, "what stands between columns, such as tab, space or '##' (default: found in the file)"
    )


class DocumentSettings(Settings):
    HEADING = "reading the data"
    text_field: str | None = setting(None, "the field or column that holds raw text (default: text, content, ...)")
    documents: Literal["auto", "line", "paragraph", "file"] = setting("auto", "what a document is in plain text")


class LexiconSettings(Settings):
    HEADING = "reading the data"
    words: Name | None = setting(None, "extra words, in jieba's dictionary format")
    readings: Name | None = setting(None, "readings that override the lexicon's, as lines like `银行 yin2 hang2`")


class DeviceSettings(Settings):
    HEADING = "hardware"
    device: Literal["auto", "cpu"] = setting("auto", "auto uses a GPU if there is one")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting("auto", "auto uses bf16 where the hardware has it")


class MaskingSettings(Settings):
    HEADING = "masking"
    masking: Literal["char", "wwm", "macbert"] = setting(
        "wwm", "what is hidden together: a character, a whole word, or up to four words"
    )
    mask_rate: Annotated[float, Field(gt=0, lt=1)] = setting(0.15, "the share of tokens to predict")
    replace: Annotated[dict[str, Annotated[float, Field(ge=0)]], BeforeValidator(split_pairs)] | None = setting(
        None, f"shares of {', '.join(REPLACEMENTS)}, like mask=0.8,random=0.1,keep=0.1 (default: by --masking)"
    )
    similar_words: Name | None = setting(None, "synonym groups or a word2vec file (default: learn from the corpus)")

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        self.fill_none(replace={"similar" if self.masking == "macbert" else "mask": 0.8, "random": 0.1, "keep": 0.1})
        assert self.replace is not None
        if self.replace.keys() - set(REPLACEMENTS) or abs(sum(self.replace.values()) - 1) > 1e-6:
            raise ValueError(f"replace needs shares of {', '.join(REPLACEMENTS)} that add up to 1.")
        return self

    @property
    def uses_similar_words(self) -> bool:
        return bool(self.replace and self.replace.get("similar"))
