"""Finding triples in raw text: the files, the head, and a run from end to end."""

import itertools
import json
import random

import numpy as np
import pytest
import torch
from conftest import write
from hypothesis import given
from hypothesis import strategies as st

from stylebert import InputError, Predictor, evaluate, export, finetune
from stylebert.inference.batching import pack_windows
from stylebert.modeling.triple_head import BELIEVED, UNLABELLED_WEIGHT, Scorer, StyleBertForTripleExtraction
from stylebert.tasks.reading import Labelled
from stylebert.tasks.thresholds import best_threshold
from stylebert.tasks.triples import Triples

PEOPLE, CITIES = ["王海", "李明", "张雨", "陈立", "刘春", "周文"], ["成都", "杭州", "西安", "南京"]


def triple(head, relation, tail, tail_type):
    return {"subject": head, "predicate": relation, "object": tail, "subject_type": "人", "object_type": tail_type}


def sentences(count, seed):
    """A city nested in a school, one pair with two relations, a head shared by several triples, and none at all."""
    generator = random.Random(seed)
    for _ in range(count):
        person, city = generator.choice(PEOPLE), generator.choice(CITIES)
        born, lives = triple(person, "生于", city, "城"), triple(person, "住在", city, "城")
        text, triples = generator.choice(
            [
                (f"{person}生于{city}", [born]),
                (f"{city}是{person}的家", [born, lives]),
                (f"{person}在{city}大学", [lives, triple(person, "就读", f"{city}大学", "校")]),
                (f"{person}不去{city}", []),
            ]
        )
        yield {"text": "今天" * generator.randrange(3) + text + "。", "spo_list": triples}


def names(prediction):
    return {(found["head"], found["relation"], found["tail"]) for found in prediction["triples"]}


def gold(row):
    return {(one["subject"], one["predicate"], one["object"]) for one in row["spo_list"]}


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    out, dev = tmp_path_factory.mktemp("triples"), list(sentences(40, 1))
    options = {"epochs": 6, "batch_size": 8, "max_length": 16, "hide": 0}
    return out, dev, finetune("triples", model=pretrained, train=list(sentences(200, 0)), dev=dev, out=out, **options)


def test_it_finds_nested_and_overlapping_triples_and_can_stay_silent(run):
    out, _, result = run
    rows = list(sentences(40, 2))
    predictions = Predictor(out)([row["text"] for row in rows])
    assert result["f1"] > 0.95 and sum(names(p) == gold(row) for p, row in zip(predictions, rows)) >= 37
    types = {"生于": "城", "住在": "城", "就读": "校"}
    for prediction in predictions:
        for found in prediction["triples"]:
            assert all(prediction["text"][slice(*found[f"{end}_span"])] == found[end] for end in ("head", "tail"))
            assert (found["head_type"], found["tail_type"]) == ("人", types[found["relation"]])
            assert found["probability"] >= result["threshold"]


def test_scores_are_exact_match_and_the_threshold_is_kept(run, tmp_path):
    out, dev, result = run
    assert {name: result[name] for name in ("f1", "threshold")}.items() <= evaluate(model=out, data=dev).items()
    assert set(json.loads((out / "report" / "labels.json").read_text())) == {"生于", "住在", "就读"}
    wrong = [triple("王海", "生于", "不在句中", "城"), triple("王海", "新的", "今天", "城")]
    rows = [{"text": "王海生于成都。今天", "spo_list": wrong}, *{row["text"]: row for row in dev}.values()]
    found = list(map(names, Predictor(out)([row["text"] for row in rows])))
    right = sum(len(own & gold(row)) for own, row in zip(found, rows))
    scores = evaluate(model=out, data=rows, report=tmp_path)
    assert scores["precision"] == right / sum(map(len, found))
    assert scores["recall"] == right / sum(len(gold(row)) for row in rows) < 1
    assert "不在句中" in (tmp_path / "errors.jsonl").read_text(encoding="utf-8")


def test_a_long_text_is_read_to_its_end(run, cli):
    text = "今天。" * 30 + "今天刘春生于西安。"
    ((found,),) = (prediction["triples"] for prediction in cli("predict", "--model", run[0], text))
    assert (found["head_span"], found["relation"], found["tail_span"]) == ([92, 94], "生于", [96, 98])


@pytest.mark.slow
def test_an_exported_model_finds_the_same(run, tmp_path):
    export(model=run[0], out=tmp_path)
    texts = [row["text"] for row in run[1]]
    assert list(map(names, Predictor(tmp_path)(texts))) == list(map(names, Predictor(run[0], precision="fp32")(texts)))


BORN = {"head": "王海", "relation": "生于", "tail": "成都"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.csv",
            "sentence, entity1, entity2, relation\n王海生于成都,王海,成都,生于\n"
            "你好,,,\n你好,,,NA\n王海生于成都,成都,王海,NA\n",
        ),
        ("a.tsv", "relation\ttext\n生于\t<e1>王海</e1>生于<e2>成都</e2>\nunknown\t<e1>你</e1><e2>好</e2>\n"),
        ("a.csv", """text,triples\n王海生于成都,"[['王海', '生于', '成都']]"\n你好,[]\n"""),
        (
            "a.jsonl",
            [
                {
                    "token": list("王海生于成都"),
                    "h": {"name": "王海", "pos": [0, 2]},
                    "t": {"name": "成都"},
                    "relation": "生于",
                },
                {"token": ["你好"], "h": {"name": "你"}, "t": {"name": "好"}, "relation": "NA"},
            ],
        ),
        (
            "a.jsonl",
            [
                {
                    "text": "王海生于成都",
                    "entities": [{"id": n, "start_offset": n, "end_offset": n + 2, "label": "x"} for n in (0, 4)],
                    "relations": [{"from_id": 0, "to_id": 4, "type": "生于"}],
                },
                {"text": "你好", "entities": [], "relations": []},
            ],
        ),
    ],
)
def test_every_layout_gives_one_record_for_each_sentence(cli, tmp_path, name, content):
    shown = cli("preview", "triples", "--data", write(tmp_path / name, content))
    assert shown == [{"text": "王海生于成都", "triples": [BORN]}, {"text": "你好", "triples": []}]


def read(rows, encoder=None, **settings):
    task = Triples(Triples.Settings(**settings), encoder)
    return task, Labelled.read(task, rows, fit=True).records


def test_slots_keep_their_types_and_faults_are_named():
    slots = triple("王海", "饰演", {"@value": "李明", "inWork": "春"}, {"@value": "人", "inWork": "剧"})
    task, records = read(
        [{"text": "王海在春中演李明", "spo_list": [slots, "x"]}] * 1 + [{"text": "你", "spo_list": []}]
    )
    kinds, labels = task.settings.types, task.settings.labels
    used = {(kinds[head], labels[relation], kinds[tail]) for head, relation, tail in task.settings.signatures}
    assert used == {("人", "饰演", "人"), ("人", "饰演_inWork", "剧")}
    assert [bool(record.problem) for record in records] == [False, True, False]
    with pytest.raises(InputError, match="most entities are not in their sentences"):
        read([{"text": "王海", "head": "王海生于成都", "tail": "成都", "relation": "生于"}])
    with pytest.raises(InputError, match="has no relations"):
        read([{"text": "你好", "spo_list": []}])


@pytest.mark.parametrize("partial", [None, False])
def test_the_loss_is_the_plain_sum_and_spares_pairs_that_nobody_labelled(build, encoder, partial):
    """Every span of so short a text is a candidate."""
    task, (record,) = read(
        [{"text": "海去都明", "head": "海", "tail": "都", "relation": "去"}], encoder, partial_labels=partial
    )
    (window,), model = task.windows([record]), build(StyleBertForTripleExtraction, num_labels=1)
    packed = pack_windows([window])
    model.classifier.weight.data *= 3  # so that it believes in some
    scorer = Scorer(factors := model.logits(packed), packed, 1, 1)
    spans = list(itertools.combinations_with_replacement(range(1, 5), 2))
    span_logits, link_logits = scorer.spans()[0], scorer.links(*torch.tensor(spans).T[:, None])[0, ..., 0]
    head, tail, softplus = (1, 1), (3, 3), torch.nn.functional.softplus
    misses = {(first, last) for first, last in spans if first < last and (first == 1 or first <= 3 <= last)}

    def wrong(logit, is_sure):
        return softplus(logit) * (1 if is_sure or partial is False else UNLABELLED_WEIGHT * (logit < BELIEVED))

    assert 0 < (link_logits > BELIEVED).sum() < 90
    expected = sum(
        softplus(-span_logits[span]) if span in (head, tail) else wrong(span_logits[span], span in misses)
        for span in spans
    )
    for (row, one), (column, other) in itertools.product(enumerate(spans), repeat=2):
        logit, is_sure = link_logits[row, column], bool({one, other} & misses)
        expected += softplus(-logit) if (one, other) == (head, tail) else wrong(logit, is_sure)
    loss = model.summed_loss(factors, torch.from_numpy(task.target(record, window)), packed)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)


def test_a_texts_loss_does_not_depend_on_its_batch(build, encoder):
    task, records = read(
        [*sentences(6, 0), {"text": "王海生于成都，王海。" * 9, "spo_list": [["王海", "生于", "成都"]]}], encoder
    )
    model = build(StyleBertForTripleExtraction, num_labels=len(task.settings.labels), task=dict(task.settings))

    def loss(records):
        packed = pack_windows(windows := task.windows(records))
        labels = np.concatenate([task.target(record, window) for record, window in zip(records, windows)])
        return model.summed_loss(model.logits(packed), torch.from_numpy(labels), packed).item()

    assert loss(records) == pytest.approx(sum(loss([record]) for record in records), rel=1e-4)


@given(st.lists(st.tuples(st.integers(2, 99).map(lambda n: n / 100), st.booleans()), max_size=20), st.integers(0, 5))
def test_no_other_threshold_has_a_better_f1(answers, missed):
    wanted = missed + sum(is_right for _, is_right in answers)

    def f1(threshold):
        given = [is_right for chance, is_right in answers if chance >= threshold]
        return 2 * sum(given) / max(len(given) + wanted, 1)

    assert f1(best_threshold(answers, wanted)) >= max(f1(step / 20) for step in range(1, 20))
