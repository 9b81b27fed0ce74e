"""The settings of spelling correction."""

from typing import Annotated

from pydantic import Field

from stylebert.settings.base import Name, Names, Paths, Terms, setting
from stylebert.settings.shared import BERT, ColumnSettings, DeviceSettings

SCORER_FILE = "corrector.json"
THRESHOLD_HELP = "the probability from which an edit is made"


class CorrectorSettings(DeviceSettings):
    HEADING = "options"
    model: Name = setting(BERT, "a pretrained BERT or StyleBERT model, or one from `finetune correct`")
    threshold: Annotated[float, Field(gt=0, le=1)] = setting(0.5, THRESHOLD_HELP)
    protect: Terms | None = setting(None, "names and terms that must stay, or a .txt file with one on each line")
    corrections: Name | dict[str, str] | None = setting(None, "your own, as a file of lines like `因该 应该`")
    channels: Names | None = setting(
        None, "those that say how alike characters are (default: the model's); char is none"
    )
    fonts: Paths | None = setting(None, "font files for the font channel")


class CorrectSettings(CorrectorSettings, ColumnSettings):
    HEADING = "options"
    data: Name | None = setting(None, "a file of texts, in place of TEXT; - is standard input")
    out: Name | None = setting(None, "write a new .csv, .tsv, .xlsx, .jsonl or .parquet file")
    score: bool = setting(False, "--data holds wrong and right texts: print the scores, not the corrections")
