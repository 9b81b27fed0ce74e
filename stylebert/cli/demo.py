"""The whole path on the shipped samples."""

from pathlib import Path
from typing import Any

from stylebert.console import log
from stylebert.correction.corrector import correct
from stylebert.files import resource
from stylebert.finetuning.run import finetune
from stylebert.inference.predictor import Predictor
from stylebert.pretraining.run import pretrain
from stylebert.settings.commands import DemoSettings
from stylebert.settings.shared import BERT

MISTYPED = "少先队员因该为老人让坐"
MASKED = ["北京是中国的首[MASK]，也是一座古城。", "今天天[MASK]很好。", "她从小就喜欢音[MASK]。"]
RAW_SENTENCES = ["刘德华出生于香港", "钱学森毕业于交通大学"]
# Task -> its sample, epochs from BERT, and inputs that the sample does not hold.
TASKS: dict[str, tuple[str, int, list[Any]]] = {
    "relation": (
        "relations.csv",
        5,
        [("刘德华出生于香港", "刘德华", "香港"), ("钱学森毕业于交通大学", "钱学森", "交通大学")],
    ),
    "classify": ("reviews.csv", 6, ["酒店很干净，服务也很好。", "质量太差了，非常失望。"]),
    "nsp": ("corpus.txt", 1, [("床前明月光", "疑是地上霜"), ("床前明月光", "这台电脑的电池不耐用")]),
}


def run_demo(settings: DemoSettings) -> None:
    out, tiny = Path(settings.out), settings.size == "tiny"
    pretrained = out / "pretrained"
    start: dict[str, Any] = {"init": BERT, "steps": 10, "batch_size": 4, "learning_rate": 2e-5}
    if tiny:
        start = {"size": "tiny", "steps": 300, "batch_size": 8, "masking": "char"}
        log.info("A tiny model can only memorise these samples. Leave out --size to start from bert-base-chinese.")
    pretrain(corpus=resource("corpus.txt"), out=pretrained, max_length=64, **start)
    print("Filled masks")
    for prediction in Predictor(pretrained)(MASKED):
        print(f"  {prediction['text']} -> {prediction['filled']}", flush=True)

    # The tiny model knows only the samples, so it gets one of their sentences.
    typed = "北京是中国的手都，也是一座古城。" if tiny else MISTYPED
    print(f"Corrected spelling\n  {typed} -> {correct(typed, pretrained)['corrected']}", flush=True)

    for task, (sample, epochs, inputs) in TASKS.items():
        # From BERT, fewer epochs than the defaults keep the demo short.
        quick: dict[str, Any] = {} if tiny else {"epochs": epochs, "batch_size": 8}
        result = finetune(task, model=pretrained, train=resource(sample), out=out / task, dev_share=0.2, **quick)
        print(f"{task}: accuracy {result['accuracy']:.2f} on {result['examples']} held-out rows")
        for given, prediction in zip(inputs, Predictor(out / task)(inputs)):
            shown = given if isinstance(given, str) else " | ".join(given)
            print(f"  {shown} -> {prediction['label']} ({prediction['probability']:.2f})", flush=True)

    small: dict[str, Any] = {"dev_share": 0.2, "batch_size": 8, "threshold": 0.2}  # too few dev rows to choose one
    result = finetune("triples", model=pretrained, train=resource("relations.csv"), out=out / "triples", **small)
    print(f"triples: F1 {result['f1']:.2f} on {result['examples']} held-out sentences")
    for prediction in Predictor(out / "triples")(RAW_SENTENCES):
        found = [f"({one['head']}, {one['relation']}, {one['tail']})" for one in prediction["triples"]]
        print(f"  {prediction['text']} -> {' '.join(found) or 'none'}", flush=True)
    print(f"The models and reports are in {out}.")
