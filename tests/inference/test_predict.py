import csv
import io
import json
import sys

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest
from conftest import run_command, write

from stylebert import InputError, Predictor, embed, evaluate, finetune
from stylebert.cli import main

TEXTS = ["房间很干净", "质量太差了"]
QUICK = {"steps": 1, "dev_share": 0}


@pytest.fixture
def read(cli, classifier, tmp_path):
    """The text of each prediction, or None for an error."""

    def read(name, content, *flags, model=classifier):
        return [
            row.get("text")
            for row in cli("predict", "--model", model, "--data", write(tmp_path / name, content), *flags)
        ]

    return read


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'id,text\n1,"很好\n2,不错"\n2,很差\n', ["很好\n2,不错", "很差"]),
        ("a.csv", 'text\n很好\n\n""\n很差\n\n', ["很好", None, None, "很差"]),
        ("a.csv", "id,text\n1,很好\n,\n3,很差\n,\n", ["很好", None, "很差"]),
        ("a.txt", "评论,很多\n\n还行\n快,便宜\n", ["评论,很多", None, "还行", "快,便宜"]),
        ("a.txt", '内容\n"很好"\n', ["内容", '"很好"']),
        ("a.txt", "id,text\n1,很好\n", ["很好"]),
        ("a.jsonl", '{"text": "很好"}\n{"text": null}\n{"id": 3}\n[\n{"text": 5}\n', ["很好", None, None, None, "5"]),
    ],
)
def test_every_input_row_has_its_output_in_its_place(read, name, content, expected):
    assert read(name, content) == expected


def test_texts_that_end_like_tags_stay_whole(read, pretrained, tmp_path):
    finetune("ner", model=pretrained, train=[{"text": "王海", "label": [[0, 2, "P"]]}], out=tmp_path / "ner", **QUICK)
    lines = ["这件外套要 L", "那条裤子要 M", "帽子要 S"]
    assert read("a.txt", "\n".join(lines), model=tmp_path / "ner") == lines


def test_a_model_remembers_the_column_that_it_was_trained_on(cli, read, pretrained, tmp_path):
    content, model = "正文,题目,标题,标签\n甲,一,丙,1\n乙,二,丁,0\n", tmp_path / "model"
    finetune(
        "classify", model=pretrained, train=write(tmp_path / "t.csv", content), columns="text=标题", out=model, **QUICK
    )
    assert read("a.csv", content, model=model) == ["丙", "丁"]
    assert read("a.csv", content, "--columns", "text=题目", model=model) == ["一", "二"]
    assert (
        read("a.txt", "很好,不错\n", model=model) == read("a.csv", 'text\n"很好,不错"\n', model=model) == ["很好,不错"]
    )
    cli("evaluate", "--model", model, "--data", tmp_path / "t.csv")
    assert "text = 标题" in cli.stderr
    error = cli("predict", "--model", model, "--data", write(tmp_path / "b.csv", "id,正文\n1,甲\n"), fails=True)
    assert "The model was trained on that column" in error


def test_a_model_remembers_the_order_of_columns(cli, read, pretrained, tmp_path):
    train, model = write(tmp_path / "t.txt", "1,甲\n0,乙\n"), tmp_path / "model"
    finetune("classify", model=pretrained, train=train, columns="label,text", out=model, **QUICK)
    assert (
        read("a.txt", "0,丙\n1,丁\n", model=model)
        == read("a.csv", "text,id\n丙,1\n丁,2\n", model=model)
        == ["丙", "丁"]
    )
    assert read("a.txt", "快,便宜\n慢,贵\n", model=model) == ["快,便宜", "慢,贵"]
    assert "--columns" in cli("predict", "--model", model, "--data", write(tmp_path / "b.txt", "很好\t7\n"), fails=True)


@pytest.mark.parametrize(
    "table",
    [pd.DataFrame, datasets.Dataset.from_dict, dict, lambda columns: pd.DataFrame(columns).to_dict("records")],
    ids=["DataFrame", "Dataset", "dict of lists", "list of dicts"],
)
def test_tables_in_memory_are_read_as_files_are(classifier, pretrained, tmp_path, table):
    predictor, columns = Predictor(classifier), {"id": [1, 2], "句子": TEXTS, "label": ["好评", "差评"]}
    assert predictor(table(columns)) == predictor(TEXTS) == predictor(pd.Series(TEXTS)) == predictor(iter(TEXTS))
    assert evaluate(model=classifier, data=table(columns))["examples"] == 2
    result = finetune("classify", model=pretrained, train=table(columns), dev=table(columns), out=tmp_path, steps=1)
    assert (result["train_rows"], result["dev_rows"]) == (2, 2) and TEXTS[0] not in (
        tmp_path / "recipe.yaml"
    ).read_text()


def test_python_inputs_that_cannot_be_used_are_named(classifier):
    predictor = Predictor(classifier)
    with pytest.raises(InputError, match=r"2 values where 1 are expected \(text\)\. For several inputs, pass a list"):
        predictor(tuple(TEXTS))
    with pytest.raises(InputError, match="not NoneType"):
        predictor(None)
    for missing in ([TEXTS[0], None, float("nan")], pd.DataFrame({"text": [TEXTS[0], None, pd.NA]})):
        assert [row.get("error") for row in predictor(missing)] == [
            None,
            *(f"input {n}: text is missing" for n in (2, 3)),
        ]


def test_vectors_are_arrays(cli, pretrained, tmp_path):
    vectors = embed(pretrained, TEXTS, precision="fp32")
    assert (vectors.shape, vectors.dtype) == ((2, 128), np.float32)
    command = ("predict", "--model", pretrained, "--vectors", "--precision", "fp32")
    assert np.allclose([row["vector"] for row in cli(*command, *TEXTS)], vectors, atol=1e-5)
    data = write(tmp_path / "a.txt", "\n\n".join(TEXTS))
    cli(*command, "--data", data, "--out", tmp_path / "a.npy")
    saved = np.load(tmp_path / "a.npy")
    assert np.allclose(saved[::2], vectors, atol=1e-5) and np.isnan(saved[1]).all()
    cli(*command, "--data", data, "--out", tmp_path / "a.parquet")
    assert np.allclose(pd.read_parquet(tmp_path / "a.parquet")["vector"][2], vectors[1], atol=1e-5)


def sheet_rows(path):
    header, *rows = openpyxl.load_workbook(path).active.iter_rows()
    assert all(cell.data_type != "f" and not cell.hyperlink for row in rows for cell in row)
    return [{name.value: cell.value for name, cell in zip(header, row)} for row in rows]


READERS = {
    "csv": lambda path: list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""))),
    "xlsx": sheet_rows,
    "jsonl": lambda path: [json.loads(line) for line in path.read_bytes().splitlines()],
    "parquet": lambda path: pd.read_parquet(path).to_dict("records"),
}


@pytest.mark.parametrize("suffix", READERS)
def test_an_output_file_keeps_the_inputs_columns_and_their_text(cli, classifier, tmp_path, suffix):
    texts = ["=1+1", "", "https://example.org\n好"]
    data = write(
        tmp_path / "in.jsonl", [{"id": n, "code": "007", "评论": text, "label": "?"} for n, text in enumerate(texts)]
    )
    command, out = ("predict", "--model", classifier, "--data", data), tmp_path / f"out.{suffix}"
    assert cli(*command, "--out", out) == [{"file": str(out), "rows": 3, "errors": 1}]
    rows, expected = READERS[suffix](out), cli(*command)
    assert list(rows[0])[:6] == ["id", "code", "评论", "label", "predicted_label", "probability"]
    assert [row["id"] for row in rows] == (["0", "1", "2"] if suffix == "csv" else [0, 1, 2])
    assert [row["评论"] for row in rows[::2]] == ["'" * (suffix == "csv") + texts[0], texts[2]]
    assert [(row["code"], row["label"]) for row in rows] == [("007", "?")] * 3
    assert [row["predicted_label"] for row in rows[::2]] == [row["label"] for row in expected[::2]]
    assert rows[1]["error"] == expected[1]["error"]
    assert "the file exists" in cli(*command, "--out", out, fails=True)


@pytest.mark.parametrize("content", ["\n".join(TEXTS), "id,text\n1,{}\n2,{}\n".format(*TEXTS)])
def test_standard_input(cli, classifier, monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode("gb18030"))))
    assert [row["text"] for row in cli("predict", "--model", classifier)] == TEXTS


def test_top_k_lists_the_likeliest_labels(cli, classifier):
    (whole,), (short,) = (cli("predict", "--model", classifier, TEXTS[0], *flags) for flags in ([], ["--top-k", 1]))
    assert len(whole["probabilities"]) == 2 and short["probabilities"] == {whole["label"]: whole["probability"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "好", "--columns", "text"], "--columns has no effect"),
        (["predict", "好", "--vectors", "--top-k", "2"], "--top-k"),
        (["predict", "好", "--out", "a.npy"], "--vectors"),
        (["evaluate", "--data", "a.csv", "--typo-kinds", "sound"], "--typo-kinds has no effect"),
        (["evaluate", "--data", "a.csv", "--max-length", "64"], "--max-length has no effect"),
    ],
)
def test_a_flag_that_would_do_nothing_is_an_error(cli, classifier, arguments, message):
    assert message in cli(*arguments, "--model", classifier, fails=True)


def test_a_terminal_gets_a_table_without_the_inputs_control_codes(classifier, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert main(["predict", "--model", str(classifier), "[red]好\x1b[2J"]) == 0
    shown = capsys.readouterr().out
    assert "[red]好" in shown and "\x1b[2J" not in shown and "{" not in shown and "probabilities" in shown


UNTOUCHED = """
import csv, ctypes, logging, sys
calls, load = [], ctypes.CDLL.__getitem__
ctypes.CDLL.__getitem__ = lambda library, name: calls.append(name) or load(library, name)
state = lambda: (csv.field_size_limit(), logging.root.handlers[:], logging.root.level, logging.root.manager.disable)
before = state()
import stylebert
list(stylebert.Predictor(sys.argv[1]).predict_file(sys.argv[2]))
own = logging.getLogger("stylebert")
assert (state(), own.handlers, own.level, own.propagate) == (before, [], 0, True) and "mallopt" not in calls
"""


@pytest.mark.slow
def test_predicting_changes_nothing_for_the_host_program(classifier, tmp_path):
    finished = run_command(sys.executable, "-c", UNTOUCHED, classifier, write(tmp_path / "a.csv", 'text\n"好"\n'))
    assert finished.returncode == 0, finished.stderr


def test_a_second_text_that_training_left_out_stays_out(read, pretrained, tmp_path):
    content, model = "text,text_b,label\n甲,一,1\n乙,二,0\n", tmp_path / "model"
    train = write(tmp_path / "t.csv", content)
    finetune("classify", model=pretrained, train=train, columns="text,label", out=model, **QUICK)
    assert read("a.csv", content, model=model) == ["甲", "乙"]
    assert read("a.csv", content) == [None, None]


def test_the_columns_of_training_can_be_given_to_predict_too(read):
    assert read("a.csv", "星级,感想\n5,很好\n", "--columns", "感想,星级") == ["很好"]
