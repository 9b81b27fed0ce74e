"""Exporting a model: to ONNX, as a clean transformers folder, or as a plain BERT."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import transformers

from stylebert.errors import InputError
from stylebert.files import model_file
from stylebert.folders import LOCK_FILE, claim
from stylebert.inference.onnx_export import write_onnx
from stylebert.inference.onnx_model import ONNX_FILE
from stylebert.inference.predictor import load_task
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.model import quiet_transformers
from stylebert.modeling.pretraining_heads import StyleBertForPreTraining
from stylebert.settings.commands import ExportSettings
from stylebert.settings.signatures import takes
from stylebert.text.encoder import TextEncoder
from stylebert.training.models import load_model, load_trained, tokenizer_for
from stylebert.training.run_folder import CARD_FILE


@takes(ExportSettings)
def export(config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Writes a model to a new folder, without the run's data or paths."""
    settings = ExportSettings.resolve(config, **options)
    if Path(settings.model, ONNX_FILE).exists():
        raise InputError(f"{settings.model} is already exported. Give the trained model's folder.")
    if settings.int8 and settings.format != "onnx":
        raise InputError("--int8 applies to --format onnx alone.")
    (model_config, task), out = load_task(settings.model), Path(settings.out)
    if model_config.task or settings.format == "onnx":
        model = load_trained(task.model_class, settings.model, model_config, task.encoder)
    else:  # with its pair head
        model = load_model(StyleBertForPreTraining, settings.model, model_config, task.encoder)
    saved = [model, tokenizer_for(model, task.encoder)]
    if settings.format == "bert":
        saved = _as_bert(model, task.encoder)

    result: dict[str, Any] = {"folder": str(out)}
    with claim(out), tempfile.TemporaryDirectory(dir=out, prefix=".") as name, quiet_transformers():
        scratch = Path(name)
        if settings.format == "onnx":
            error = write_onnx(model, task, scratch, settings.int8)
            result, saved[0] = {"file": str(out / ONNX_FILE), "relative_error": error}, model.config
        elif settings.format == "transformers" and (card := model_file(settings.model, CARD_FILE)):
            shutil.copy(card, scratch)
        for part in saved:
            part.save_pretrained(scratch)
        result["megabytes"] = round(max(path.stat().st_size for path in scratch.iterdir()) / 1e6, 1)
        for path in sorted(scratch.iterdir(), key=lambda path: path.name == "config.json"):
            shutil.copymode(scratch / "config.json", path)  # safetensors makes its files private
            shutil.move(path, out)
    (out / LOCK_FILE).unlink(missing_ok=True)
    return result


def _as_bert(model: Any, encoder: TextEncoder) -> list[Any]:
    """The same weights in transformers' own classes, and their tokenizer."""
    config = model.config
    bert_class = getattr(transformers, type(model).__name__.removeprefix("Style"), None)
    is_classifier = bert_class is transformers.BertForSequenceClassification
    obstacles = {
        "feature channels (train with --channels char)": list(config.channels) != ["char"],
        "rotary positions (pretrain with --positions absolute)": config.positions != "absolute",
        "a speller": bool(config.speller_shape),
        "a head that BERT lacks": bert_class is None,
        "a pooling or head other than BERT's (fine-tune with --pooling pooler)": is_classifier
        and (config.pooling, config.head, model.depth) != ("pooler", "linear", config.num_hidden_layers),
    }
    if found := [name for name, applies in obstacles.items() if applies]:
        raise InputError(f"A plain BERT cannot hold this model, which has {' and '.join(found)}.")
    own = StyleBertConfig().to_dict().keys() - transformers.BertConfig().to_dict().keys() | {"model_type"}
    plain = transformers.BertConfig(**{name: value for name, value in config.to_dict().items() if name not in own})
    assert bert_class is not None
    bert = bert_class(plain)
    bert.load_state_dict(
        {name: weight for name, weight in model.state_dict().items() if "default_features" not in name}
    )
    tokenizer = transformers.BertTokenizer(
        vocab=encoder.vocabulary,
        do_lower_case="A" not in encoder.vocabulary,
        model_max_length=config.max_position_embeddings,
    )
    tokenizer.add_tokens(sorted(encoder.added, key=encoder.added.__getitem__))
    return [bert, tokenizer]
