import json

import numpy as np
import pytest
from conftest import DOCUMENTS, write
from hypothesis import given
from hypothesis import strategies as st

from stylebert import InputError
from stylebert.finetuning.plan import plan_finetuning
from stylebert.tasks.mentions import closest_pair, occurrences
from stylebert.tasks.nsp import build_pairs
from stylebert.text.encoder import IGNORED


@pytest.fixture
def load(bert_folder, tmp_path):
    def load(name, content, file="train.csv", **options):
        train = write(tmp_path / file, content)
        plan = plan_finetuning(name, model=bert_folder, train=train, out="unused", dev_share=0, **options)
        return plan.task, plan.files[-1]

    return load


def spell(task, window):
    return "".join(task.encoder.tokens[token] for token in window.ids[0, 1:-1]).replace("unused", "")


LIU, OTHER = "刘德华出生于香港", {"text": "甲和乙", "head": "甲", "tail": "乙", "relation": "NA"}
RELATION_LAYOUTS = [
    ("a.csv", f"sentence, entity1, entity2, relation\n{LIU}, 刘德华, 香港, 出生于\n甲和乙, 甲, 乙, NA\n", None),
    ("a.csv", f"句子，实体1，实体2，关系\n{LIU}，刘德华，香港，出生于\n甲和乙，甲，乙，NA\n", None),
    ("a.txt", f"刘德华\t香港\t出生于\t{LIU}\n\n甲\t乙\tNA\t甲和乙\n", "head,tail,relation,text"),
    ("a.csv", "出生于\t<e1>刘德华</e1>出生于<e2>香港</e2>\nNA\t<e2>甲</e2>和<e1>乙</e1>\n", "relation,text"),
    (
        "a.csv",
        f"sentence,relation,head,head_offset,tail,tail_offset\n{LIU},出生于,刘德华,0,香港,6\n甲乙,NA,甲,0,乙,1\n",
        None,
    ),
    (
        "a.jsonl",
        [
            {
                "text": LIU,
                "h": {"name": "刘德华", "pos": [0, 3]},
                "t": {"name": "香港", "pos": [6, 8]},
                "relation": "出生于",
            },
            OTHER,
        ],
        None,
    ),
    (
        "a.jsonl",
        [
            {
                "token": ["刘德华", "出生于", "香港"],
                "h": {"name": "刘德华", "pos": [0, 1]},
                "t": {"name": "香港", "pos": [2, 3]},
                "relation": "出生于",
            },
            OTHER,
        ],
        None,
    ),
    (
        "a.json",
        [
            {"text": LIU, "spo_list": [{"subject": "刘德华", "predicate": "出生于", "object": {"@value": "香港"}}]},
            OTHER,
        ],
        None,
    ),
]


@pytest.mark.parametrize(("file", "content", "columns"), RELATION_LAYOUTS, ids=range(len(RELATION_LAYOUTS)))
def test_relation_layouts(load, file, content, columns):
    task, data = load("relation", content, file, columns=columns)
    first = data.usable[0]
    assert (first.texts, first.spans, first.label, data.flagged()) == ((LIU,), ((0, 3), (6, 8)), "出生于", [])
    assert spell(task, task.windows([first])[0]) == "[1]刘德华[2]出生于[3]香港[4]"
    assert task.settings.no_relation == "NA"


@given(st.text("甲乙丙", max_size=14), *[st.text("甲乙", min_size=1, max_size=3)] * 2)
def test_repeated_names_take_the_closest_pair_that_does_not_overlap(text, head, tail):
    text = head + text + tail
    heads, tails = occurrences(text, head), occurrences(text, tail)

    def gap(a, b):
        return max(a[0], b[0]) - min(a[1], b[1])

    apart = [gap(a, b) for a in heads for b in tails if gap(a, b) >= 0]
    assert gap(*closest_pair(heads, tails)) == min(apart)


@pytest.mark.parametrize("entities", ["markers", "segments"])
def test_truncation_keeps_both_entities(load, entities):
    text = "天" * 50 + "北京" + "地" * 50 + "上海" + "人" * 50
    task, data = load(
        "relation",
        [OTHER | {"text": text, "head": "上海", "tail": "北京", "relation": "r"}, OTHER],
        "a.jsonl",
        max_length=18,
        entities=entities,
    )
    window = task.windows(data.usable)[0]
    assert window.truncated and len(window) == 18
    if entities == "markers":
        assert spell(task, window) == "天天[3]北京[4]地地地地[1]上海[2]人人"
    else:
        assert "".join(map(str, window.token_types)) == "000022000000110000"


def test_nested_entities_nest_their_markers(load):
    task, data = load(
        "relation",
        [OTHER | {"text": "去北京大学", "head": "北京", "tail": "北京大学", "relation": "r"}, OTHER],
        "a.jsonl",
    )
    assert spell(task, task.windows(data.usable)[0]) == "去[3][1]北京[2]大学[4]"


def test_unusable_and_repaired_rows_are_reported(load, tmp_path):
    header, good = "text,head,head_offset,tail,relation\n", "甲和乙,甲,0,乙,a\n甲和乙,乙,2,甲,b\n"
    dev = write(
        tmp_path / "dev.csv", header + good + "甲和乙,丙,0,乙,a\n甲和乙,甲,1,乙,a\n甲和乙,甲,0,乙,new\n甲和乙\n"
    )
    _, data = load("relation", header + good, dev=dev)
    assert [(row["where"][-9:], row["used"]) for row in data.flagged()] == [
        ("dev.csv:4", False),
        ("dev.csv:7", False),
        ("dev.csv:5", True),
        ("dev.csv:6", True),
    ]


def test_labels(load):
    assert load("classify", "text,label\n一,01\n二,1\n三,NA\n四,Pos\n五,pos\n六,pos\n七,-\n")[0].settings.labels == [
        "1",
        "01",
        "-",
        "NA",
        "pos",
    ]
    task, data = load("classify", "text,label\n一,甲|乙\n二,甲\n三,\n")
    assert [task.target(record, None).tolist() for record in data.usable] == [[[1, 1]], [[0, 1]], [[0, 0]]]
    task, data = load("classify", "sentence1,sentence2,label\n一,二,neutral\n一,三,entailment\n一,四,-\n")
    assert (task.settings.labels, len(data.unusable), data.usable[0].texts) == (
        ["entailment", "neutral"],
        1,
        ("一", "二"),
    )
    with pytest.raises(InputError, match="order of --columns"):
        load("classify", "一,a\n二,b\n三,a\n四,b\n", columns="label,text")
    with pytest.raises(InputError, match="two or more"):
        load("classify", "text,label\n一,a\n二,a\n")


@pytest.mark.parametrize("window", [None, 44])
def test_pairs_from_raw_text(window):
    pairs = [row.fields for row in build_pairs([*DOCUMENTS, "太短"], window, 0, "a.txt")]
    assert sum(pair["label"] == "0" for pair in pairs) == len(pairs) // 2
    for first, second, label, whole in map(dict.values, pairs):
        assert first in whole
        assert (first + second in whole) == (second in whole) == (label == "1")
        assert not window or len(first) == len(second) == 22


def test_a_headless_pair_file_is_not_taken_for_raw_text(load):
    pairs = "床前明月光。\t疑是地上霜。\t1\n床前明月光。\t你好。\t0\n"
    with pytest.raises(InputError, match="--columns"):
        load("nsp", pairs, "a.txt")
    task, data = load("nsp", pairs, "a.txt", columns="text,text_b,label")
    assert [task.target(record, None)[0] for record in data.usable] == [0, 1]  # BERT's classes


NER_LAYOUTS = [
    ("a.txt", "王 B-PER\n海 I-PER\n在 O\n京 B-LOC\n\n"),
    ("a.bmes", "王\tB-PER\r\n海\tE-PER\r\n在\tO\r\n京\tS-LOC\r\n"),
    ("a.train", "王0\tB-PER\n海1\tI-PER\n在0\tO\n京10\tB-LOC\n"),
    ("a.csv", "char,tag\n王,B-PER\n海,I-PER\n在,O\n京,B-LOC\n"),
    ("a.json", [{"text": "王海在京", "label": {"PER": {"王海": [[0, 1]]}, "LOC": {"京": [[3, 3]]}}}]),
    ("a.jsonl", [{"text": "王海在京", "label": [[0, 2, "PER"], [3, 4, "LOC"]]}]),
    (
        "a.jsonl",
        [
            {
                "text": "王海在京",
                "entities": [{"start": 0, "end": 2, "type": "PER"}, {"start": 3, "end": 4, "type": "LOC"}],
            }
        ],
    ),
    ("a.jsonl", [{"tokens": ["王海", "在", "京"], "ner_tags": ["B-PER", "O", "B-LOC"]}]),
    ("a.tsv", "text\tlabel\n王 海 在 京\tB-PER I-PER O B-LOC\n"),
]


@pytest.mark.parametrize(("file", "content"), NER_LAYOUTS, ids=range(len(NER_LAYOUTS)))
def test_ner_layouts(load, file, content):
    (record,) = load("ner", content, file)[1].usable
    assert (record.texts, record.label) == (("王海在京",), [(0, 2, "PER"), (3, 4, "LOC")])


def test_ner_windows_give_back_the_original_offsets(load):
    text = "\u200b Hello 王海😀在北京，" * 9
    spans = [
        [at + start, at + end, kind]
        for at in range(0, len(text), 15)
        for start, end, kind in ((8, 10, "P"), (12, 14, "L"))
    ]
    task, data = load("ner", [{"text": text, "label": spans}], "a.jsonl", max_length=16, overlap=4)
    windows = task.windows(data.usable)
    targets = [task.target(data.usable[0], window) for window in windows]
    perfect = [np.eye(len(task.settings.labels))[np.where(target == IGNORED, 0, target)] for target in targets]
    found = task.predict(data.usable[0], windows, perfect)["entities"]
    assert len(windows) > 5
    assert [[entity["start"], entity["end"], entity["label"]] for entity in found] == spans


def test_qa_windows_give_back_the_answer(load):
    context = " ".join(DOCUMENTS[:3])
    answers = [{"text": "放风筝", "answer_start": context.index("放风筝") - 2}]
    squad = {
        "data": [
            {"paragraphs": [{"context": context, "qas": [{"id": "q", "question": "弟弟做什么？", "answers": answers}]}]}
        ]
    }
    task, data = load("qa", json.dumps(squad, indent=1), "a.json", max_length=40)
    (record,), windows = data.usable, task.windows(data.usable)
    perfect = [9 * np.eye(len(window))[task.target(record, window)[0]].T for window in windows]
    prediction = task.predict(record, windows, perfect)
    assert "nearest occurrence" in record.note
    assert prediction["answer"] == context[prediction["start"] : prediction["end"]] == "放风筝"


def test_the_answer_limit_covers_the_training_answers(load):
    answer = DOCUMENTS[0] + DOCUMENTS[1]
    task, data = load("qa", [{"context": f"问：{answer}。完", "question": "什么", "answer": answer}], "a.jsonl")
    (record,), windows = data.usable, task.windows(data.usable)
    perfect = [9 * np.eye(len(window))[task.target(record, window)[0]].T for window in windows]
    assert len(answer) > 100 and task.predict(record, windows, perfect)["answer"] == answer
