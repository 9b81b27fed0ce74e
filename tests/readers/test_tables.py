import csv
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from conftest import write
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stylebert import InputError
from stylebert.readers.columns import Schema
from stylebert.readers.tables import open_table
from stylebert.tasks.classify import Classify

ROWS = [
    ("房間很好，下次再來", "01"),
    ('他說"好", 真的', "1"),
    ("NA", "null"),
    ("第一行\n第二行", "NA"),
    ("不太滿意", "1"),
]


def read(path, columns=()):
    rows = open_table(str(path), Schema(Classify.columns, ["text", "label"], columns)).rows
    return [
        (row.problem and row.where.rsplit(":", 1)[1]) or (row.fields["text"], row.fields["label"])
        for row in rows
        if not row.is_empty
    ]


def delimited(rows, **dialect):
    content = io.StringIO()
    csv.writer(content, **dialect).writerows(rows)
    return content.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030", "big5"])
@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("header", [("text", "label"), ("Sentence ", " LABEL"), ("文本", "分类")])
def test_saved_by_any_tool(tmp_path, encoding, separator, header):
    header = ("文本", "label") if encoding == "big5" else header
    assert read(write(tmp_path / "a.csv", delimited([header, *ROWS], delimiter=separator), encoding)) == ROWS


def test_titles_empty_rows_and_spare_columns(tmp_path):
    grid = [
        ["评论数据"],
        [],
        ["", "id", "text", "label", ""],
        *(["", n, *row, ""] for n, row in enumerate(ROWS)),
        ["", "", ""],
    ]
    assert read(write(tmp_path / "a.csv", "sep=,\r\n" + delimited(grid, quoting=csv.QUOTE_ALL))) == ROWS
    book = openpyxl.Workbook()
    for row in [*grid, ["", 9, "数字", 1.0]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [*ROWS, ("数字", "1")]


def test_json_and_parquet(tmp_path):
    objects = [{"text": text, "label": 1 if label == "1" else label} for text, label in ROWS]
    assert read(write(tmp_path / "lines.json", objects)) == ROWS
    assert read(write(tmp_path / "list.jsonl", json.dumps(objects))) == ROWS
    assert read(write(tmp_path / "data.JSON", json.dumps({"data": objects}, indent=2), "utf-16")) == ROWS
    pyarrow.parquet.write_table(pyarrow.table(dict(zip(("text", "label"), zip(*ROWS)))), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ROWS


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_stray_quote_swallows_no_rows(tmp_path, separator):
    texts = ['"开头有引号', "中间一行", '结尾有引号"', '"好"得很', '"又一个', "最后"]
    lines = [f"label{separator}text", *(f"1{separator}{text}" for text in texts)]
    assert read(write(tmp_path / "a.txt", "\n".join(lines))) == [(text, "1") for text in texts]


CELLS = st.text('好坏,;"\n\r\t a1', max_size=8)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(CELLS, st.sampled_from(["正", "负"]) | CELLS), min_size=1, max_size=8),
    st.sampled_from(",\t;|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
@example([("好,正\n坏,负\n好", "正"), ("坏", "负"), ("好", "正"), ("好", "负")], ",", csv.QUOTE_MINIMAL, True)
def test_a_file_that_csv_wrote_gives_the_rows_that_csv_reads(tmp_path_factory, rows, separator, quoting, has_header):
    content = delimited([("text", "label")] * has_header + [("文", "正"), *rows], delimiter=separator, quoting=quoting)
    path = write(tmp_path_factory.getbasetemp() / "drawn.csv", content)
    expected = [tuple(row) for row in csv.reader(io.StringIO(content, newline=""), delimiter=separator)][has_header:]
    schema = Schema(Classify.columns, ["text", "label"], *[] if has_header else [["text", "label"], separator])
    got = [(row.fields["text"], row.fields["label"]) for row in open_table(str(path), schema).rows if not row.is_empty]
    assert got == [row for row in expected if "".join(row).strip()]


def test_reading_leaves_the_csv_modules_limit_as_it_is(tmp_path):
    limit, long_text = csv.field_size_limit(), "好," * 100_000
    assert read(write(tmp_path / "a.csv", delimited([("text", "label"), (long_text, "1")]))) == [(long_text, "1")]
    assert csv.field_size_limit() == limit < len(long_text)


def test_a_wrong_field_count_is_reported_by_line(tmp_path):
    assert read(write(tmp_path / "a.csv", "text,label\n好,1\n\n一,二,0\n坏\n")) == [("好", "1"), "4", "5"]


def test_columns(tmp_path):
    headless = write(tmp_path / "a.txt", "7\t1\t好, 很好\n8\t0\t坏\n")
    assert read(headless, ["_", "label", "text"]) == [("好, 很好", "1"), ("坏", "0")]
    with pytest.raises(InputError, match=r"a\.txt:1.*--columns"):
        read(headless)
    named = write(tmp_path / "b.csv", "星级,感想\n5,好\n")
    assert read(named, ["text=感想", "label=星级"]) == read(named, ["感想", "星级"]) == [("好", "5")]
    with pytest.raises(InputError, match="--columns says text,label, but the header says label, text"):
        read(write(tmp_path / "c.csv", "label,text\n5,好\n"), ["text", "label"])


def test_a_comma_in_every_text_is_not_taken_for_the_separator(tmp_path):
    assert read(write(tmp_path / "a.txt", "好，很好\t1\t\n坏，很坏\t0\t\n"), ["text", "label"]) == [
        ("好，很好", "1"),
        ("坏，很坏", "0"),
    ]
    assert read(write(tmp_path / "b.txt", "好，很好,1,x\n坏，很坏,0,x\n"), ["text", "label"]) == ["1", "2"]
