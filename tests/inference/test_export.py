import onnx
import pytest
import transformers
from torch.testing import assert_close

from stylebert import InputError, Predictor, export, finetune, pretrain
from stylebert.files import resource

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("int8", [False, True])
def test_an_exported_model_predicts_as_the_original(cli, pretrained, tmp_path, int8):
    data, model, exported = resource("relations.csv"), tmp_path / "model", tmp_path / "onnx"
    finetune("relation", model=pretrained, train=data, out=model, epochs=5, batch_size=8, learning_rate=1e-3)
    cli("export", "--model", model, "--out", exported, *["--int8"] * int8)
    expected, got = (
        cli("predict", "--model", folder, "--data", data, "--precision", "fp32") for folder in (model, exported)
    )
    assert [row["probability"] for row in got] == pytest.approx(
        [row["probability"] for row in expected], abs=0.1 if int8 else 1e-4
    )
    tensors = map(onnx.numpy_helper.to_array, onnx.load(exported / "model.onnx").graph.initializer)
    largest = max((abs(tensor.astype(int)).max() for tensor in tensors if tensor.dtype == "int8"), default=0)
    assert largest == 64 * int8  # two products with a byte each must fit 16 bits
    with pytest.raises(InputError, match="holds other files"):
        export(model=model, out=model)


def test_an_exported_pretrained_model_fills_masks(pretrained, tmp_path):
    export(model=pretrained, out=tmp_path)
    texts = ["北京是中国的首[MASK]", "[MASK]"]
    assert [row["filled"] for row in Predictor(tmp_path)(texts)] == [
        row["filled"] for row in Predictor(pretrained, precision="fp32")(texts)
    ]


@pytest.mark.parametrize("tuned", [False, True])
def test_a_char_only_model_becomes_a_plain_bert(prepared, pretrained, tmp_path, tuned):
    model, texts = tmp_path / "pretrained", ["房间很干净，Hello", "差"]
    pretrain(corpus=prepared, out=model, size="tiny", steps=3, max_length=32, channels="char", positions="absolute")
    if tuned:
        finetune("classify", model=model, train=resource("reviews.csv"), out=tmp_path / "a", steps=3, pooling="pooler")
        model = tmp_path / "a"
    export(model=model, out=tmp_path / "bert", format="bert")
    auto = transformers.AutoModelForSequenceClassification if tuned else transformers.AutoModelForMaskedLM
    outputs = []
    for folder in (model, tmp_path / "bert"):
        inputs = transformers.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
        logits = (loaded := auto.from_pretrained(folder))(**inputs).logits
        outputs.append(logits if tuned else logits[inputs["attention_mask"] > 0])
    assert (
        type(loaded).__module__.startswith("transformers.models.bert")
        and type(loaded.config) is transformers.BertConfig
    )
    assert_close(*outputs, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match=r"feature channels.*rotary positions"):
        export(model=pretrained, out=tmp_path / "other", format="bert")
