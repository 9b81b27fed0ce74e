import json
import random
import shutil
from xml.etree import ElementTree

import pytest
import torch
from conftest import BERT, SAMPLE, write
from safetensors.torch import load_file

from stylebert import InputError, Predictor, StyleBertForSequenceClassification, StyleBertTokenizer, evaluate, finetune
from stylebert.files import resource

PEOPLE, PLACES = ["王海", "李明", "张雨", "陈立", "刘春", "周文"], ["成都", "杭州", "西安", "广州", "南京", "武汉"]
FAST = {"epochs": 4, "batch_size": 8, "learning_rate": 1e-3}


def rows_for(task, count, seed):
    generator = random.Random(seed)
    for _ in range(count):
        (person, other), place, likes = generator.sample(PEOPLE, 2), generator.choice(PLACES), generator.random() < 0.5
        text = f"{'今天' * generator.randrange(3)}{person}{'喜欢' if likes else '离开'}{place}"
        at = text.index(person)
        yield {
            "classify": {"text": text, "label": "喜欢" if likes else "$x$ <b>"},
            "multi": {"text": text, "label": ["喜欢"] * likes + ["今天"] * text.startswith("今天")},
            "relation": {
                "text": f"{person}问{other}",
                "head": [person, other][likes],
                "tail": [other, person][likes],
                "relation": ["问", "unknown"][likes],
            },
            "ner": {"text": text, "label": [[at, at + 2, "PER"], [len(text) - 2, len(text), "LOC"]]},
            "qa": {"context": text, "question": "哪里", "answer": place},
        }[task]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("classify", {"typos": 0.1}),
        ("classify", {"freeze_encoder": True, "head": "mlp", "layer": 1, "epochs": 15, "learning_rate": 1e-2}),
        ("multi", {"pooling": "mean"}),
        ("relation", {}),
        ("relation", {"entities": "segments"}),
        ("ner", {}),
        ("qa", {}),
    ],
)
def test_each_task_learns_and_reloads_to_its_dev_score(cli, pretrained, tmp_path, kind, options):
    train, dev = (write(tmp_path / f"{seed}.jsonl", rows_for(kind, count, seed)) for seed, count in enumerate((96, 30)))
    out, task = tmp_path / "out", kind.replace("multi", "classify")
    result = finetune(task, model=pretrained, train=train, dev=dev, out=out, **FAST | options)
    assert result["f1"] > 0.9
    (scores,) = cli("evaluate", "--model", out, "--data", dev)
    assert (scores["examples"], scores["f1"]) == (30, result["f1"])
    assert len(cli("predict", "--model", out, "--data", dev)) == 30
    assert finetune(task, model=pretrained, train=train, dev=dev, out=out, **FAST | options) == result
    if options.get("freeze_encoder"):
        before, after = load_file(pretrained / "model.safetensors"), load_file(out / "model.safetensors")
        assert all(torch.equal(weight, before[name]) for name, weight in after.items() if name.startswith("bert"))


@pytest.fixture(scope="module")
def classifier(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    lines = "".join(f"{row['label']}\t{row['text']}\n" for row in rows_for("classify", 100, 0))
    finetune(
        "classify",
        model=pretrained,
        train=write(folder / "a.txt", lines),
        columns="label,text",
        out=folder / "out",
        **FAST,
    )
    return folder / "out"


def test_report(classifier):
    assert set(json.loads((classifier / "report" / "labels.json").read_text())) == {"喜欢", "$x$ <b>"}
    assert {"喜欢", "$x$ <b>"} <= set(ElementTree.parse(classifier / "report" / "confusion.svg").getroot().itertext())
    assert str(classifier.parent) not in (classifier / "README.md").read_text()


def test_predictions_agree_between_interfaces(cli, classifier, tmp_path):
    texts = ["王海喜欢成都", "今天李明离开西安, 好"]
    from_python = Predictor(classifier, precision="fp32")(texts)
    assert [prediction["label"] for prediction in from_python] == ["喜欢", "$x$ <b>"]
    model, tokenizer = (
        StyleBertForSequenceClassification.from_pretrained(classifier),
        StyleBertTokenizer.from_pretrained(classifier),
    )
    expected = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.softmax(dim=1).amax(dim=1).tolist()
    command = ("predict", "--model", classifier, "--precision", "fp32")
    for predictions in (
        from_python,
        cli(*command, *texts),
        cli(*command, "--data", write(tmp_path / "a.txt", "\n".join(texts))),
    ):
        assert [prediction["probability"] for prediction in predictions] == pytest.approx(expected, abs=1e-5)


def test_an_unusable_row_keeps_its_place(cli, classifier, tmp_path):
    data = write(tmp_path / "a.csv", "id,text\n1,王海喜欢成都\n2,\n3,李明喜欢西安\n")
    assert [next(iter(row)) for row in cli("predict", "--model", classifier, "--data", data)] == [
        "text",
        "error",
        "text",
    ]
    assert "a.csv:3" in cli.stderr


def test_evaluate_remembers_the_columns_and_scores_typos(classifier):
    scores = evaluate(model=classifier, data=classifier.parent / "a.txt", typos=0.9)
    assert scores["accuracy"] > 0.9 > scores["sound_typos"]["accuracy"]
    assert "shape_typos" in scores


def test_the_best_epoch_is_kept_and_training_stops_early(pretrained, tmp_path):
    rows = list(rows_for("classify", 64, 0))
    flipped = [row | {"label": "喜欢" if row["label"] != "喜欢" else "$x$ <b>"} for row in rows]
    files = {"train": write(tmp_path / "a.jsonl", rows), "dev": write(tmp_path / "b.jsonl", flipped)}
    result = finetune(
        "classify", model=pretrained, out=tmp_path / "out", **files, epochs=30, patience=4, learning_rate=1e-3
    )
    history = [scores["accuracy"] for scores in result["evaluations"]]
    assert len(history) == history.index(max(history)) + 1 + 4 < 30
    assert history[result["best_epoch"] - 1] == max(history) > max(history[result["best_epoch"] :])
    assert evaluate(model=tmp_path / "out", data=files["dev"])["accuracy"] == max(history) > history[-1]
    assert result["dev_rows_in_train"] == 64


def test_a_head_for_other_labels_is_replaced(classifier, tmp_path):
    result = finetune(
        "classify", model=classifier, train=resource("reviews.csv"), out=tmp_path, steps=1, learning_rate=1e-9
    )
    assert result["examples"] == 8
    assert not torch.allclose(
        *(load_file(path / "model.safetensors")["classifier.weight"] for path in (classifier, tmp_path)), atol=1e-3
    )


def test_training_on_every_row_with_markers_that_start_as_brackets(pretrained, encoder, tmp_path):
    data = resource("relations.csv")
    result = finetune("relation", model=pretrained, train=data, out=tmp_path, steps=1, dev_share=0, learning_rate=1e-9)
    assert result["train_rows"] == evaluate(model=tmp_path, data=data)["examples"]
    table = load_file(tmp_path / "model.safetensors")["bert.embeddings.word_embeddings.weight"]
    assert torch.allclose(table[encoder.vocabulary["[unused3]"]], table[encoder.vocabulary["{"]], atol=1e-6)


def test_a_retrained_starting_model_does_not_pass_for_the_old_one(classifier, pretrained, tmp_path):
    model = shutil.copytree(pretrained, tmp_path / "model")
    options = {"model": model, "train": resource("reviews.csv"), "out": tmp_path / "out", "steps": 1}
    finetune("classify", **options)
    shutil.copy(classifier / "model.safetensors", model)
    with pytest.raises(InputError, match="the starting model"):
        finetune("classify", **options)


def test_a_pretrained_model_fills_masks_and_gives_vectors(cli, pretrained):
    short, long = cli(
        "predict",
        "--model",
        pretrained,
        "北京是中国的首[MASK]，也是",
        "好。" * 400 + "[MASK]。" + "好。" * 400 + "[MASK]",
    )
    assert short["masks"][0]["start"] == 7 and "都" in [
        candidate["token"] for candidate in short["masks"][0]["candidates"]
    ]
    assert [mask["start"] for mask in long["masks"]] == [800, 1607]
    assert "no [MASK] to fill" in cli("predict", "--model", pretrained, "没有", fails=True)
    assert len(Predictor(pretrained, vectors=True)("你好")["vector"]) == 128
    with pytest.raises(InputError, match="empty"):
        Predictor(pretrained)(" ")


def test_each_mask_of_a_long_text_is_filled_once_from_the_window_around_it(pretrained):
    tokens = ["[MASK]" if place % 23 == 0 else character for place, character in enumerate("今天天气很好。" * 30)]
    predictor = Predictor(pretrained, precision="fp32")
    masks = predictor("".join(tokens))["masks"]
    for mask, place in zip(masks, range(0, len(tokens), 23), strict=True):
        start = min(max(place - 31, 0), len(tokens) - 62)
        alone = predictor("".join(tokens[start : start + 62]))["masks"][tokens[start:place].count("[MASK]")]
        assert mask["candidates"][0]["probability"] == pytest.approx(alone["candidates"][0]["probability"], abs=1e-4)


@pytest.mark.hub
@pytest.mark.slow
def test_a_warm_started_nsp_head_keeps_its_skill(cli, tmp_path):
    assert (
        finetune(
            "nsp", model=BERT, train=SAMPLE, out=tmp_path, steps=1, batch_size=2, learning_rate=1e-9, dev_share=0.5
        )["accuracy"]
        > 0.8
    )
    assert [
        row["label"]
        for row in cli(
            "predict", "--model", tmp_path, "床前明月光", "疑是地上霜", "今天天气很好。", "该公司股价昨日大跌"
        )
    ] == ["1", "0"]
