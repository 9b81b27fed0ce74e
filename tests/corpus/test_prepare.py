import gzip
import json

import datasets
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from conftest import DOCUMENTS, SAMPLE, write

from stylebert import prepare
from stylebert.corpus.stored import Corpus
from stylebert.files import MAX_LINE_CHARACTERS
from stylebert.readers.documents import read_documents

ROWS = [{"id": number, "text": text} for number, text in enumerate(DOCUMENTS)]


def test_every_format_gives_the_same_documents(tmp_path, monkeypatch):
    (tmp_path / "folder").mkdir()
    write(tmp_path / "folder" / "wiki_00", ROWS[:5])
    write(tmp_path / "folder" / "wiki_01", ROWS[5:])
    write(tmp_path / "folder" / "README.md", "not text to learn from")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(write(tmp_path / "a.jsonl", ROWS).read_bytes()))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    write(tmp_path / "a.json", json.dumps(ROWS, indent=1))
    write(tmp_path / "lines.txt", "\r\n".join(DOCUMENTS), "gb18030")
    write(tmp_path / "utf16.txt", "\n\n\n".join(DOCUMENTS), "utf-16")
    for source in [*tmp_path.iterdir(), SAMPLE]:
        assert list(read_documents([str(source)])) == DOCUMENTS, source

    load = datasets.load_dataset
    local = {"data_files": str(tmp_path / "a.parquet"), "cache_dir": str(tmp_path / "cache")}
    monkeypatch.setattr(datasets, "load_dataset", lambda name, **options: load("parquet", **local, **options))
    assert list(read_documents(["someone/news:train"])) == DOCUMENTS


def test_sentences_on_lines_stay_in_their_document(tmp_path):
    path = write(tmp_path / "a.txt", "一。\n二。\n\n三。\n")
    assert list(read_documents([str(path)])) == ["一。\n二。", "三。"]
    assert list(read_documents([str(path)], unit="line")) == ["一。", "二。", "三。"]
    assert list(read_documents([str(path)], unit="file")) == ["一。\n二。\n\n三。"]


def test_workers_write_what_one_process_encodes(tmp_path, prepared, encoder, monkeypatch):
    monkeypatch.setattr("stylebert.readers.documents.CHUNK_CHARACTERS", 100)
    prepare(corpus=SAMPLE, out=tmp_path, model=prepared, workers=2)
    written, encoded = Corpus.open(tmp_path), encoder.encode(DOCUMENTS, boundaries=True)
    assert np.array_equal(written.tokens.T, [*encoded.ids, encoded.flags])
    assert np.array_equal(written.bounds, encoded.bounds)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", b"\n \n", "no text"),
        ("binary.txt", bytes(range(256)) * 9, "binary"),
        (
            "field.jsonl",
            b'{"abstract": "x"}\n',
            "field.jsonl:1: no 'text' column among: abstract. Name it with --text-field",
        ),
        ("later.jsonl", b'{"text": "x"}\n{"id": 2}\n', "later.jsonl:2: the text field is missing"),
        ("broken.jsonl", b'{"text": "x"}\n{"text": \n', "broken.jsonl:2: not valid JSON"),
        ("cut.txt.gz", gzip.compress(SAMPLE.read_bytes())[:-99], "damaged"),
        ("bytes.txt", SAMPLE.read_bytes() * 50 + b"\xff\n", "bytes.txt:2351: not valid utf-8"),
        ("long.txt", b"a" * (MAX_LINE_CHARACTERS + 1), "long.txt:1: the line is over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_corpora(cli, tmp_path, prepared, name, content, message):
    (tmp_path / name).write_bytes(content)
    assert message in cli(
        "prepare", "--corpus", tmp_path / name, "--out", tmp_path / "out", "--model", prepared, fails=True
    )
    assert not (tmp_path / "out" / "corpus.json").exists()


def test_an_interrupted_prepare_is_not_taken_for_a_finished_one(cli, tmp_path, prepared, monkeypatch):
    command = ("prepare", "--corpus", SAMPLE, "--out", tmp_path / "out", "--model", prepared)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("stylebert.corpus.prepare.write_json", interrupt)
        cli(*command, fails=True)
    assert "did not finish" in cli("pretrain", "--corpus", tmp_path / "out", "--out", tmp_path / "run", fails=True)
    assert cli(*command) == cli(*command)
    assert (tmp_path / "out" / "tokens.bin").read_bytes() == (prepared / "tokens.bin").read_bytes()


def test_nothing_is_overwritten(cli, tmp_path, prepared):
    other = write(tmp_path / "other.txt", "别的文字")
    assert "holds other files" in cli("prepare", "--corpus", other, "--out", tmp_path, fails=True)
    assert "holds another corpus" in cli("prepare", "--corpus", other, "--out", prepared, fails=True)
    assert list(tmp_path.iterdir()) == [other]
