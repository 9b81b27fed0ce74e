"""Files as users bring them, through `preview`. All the text here is model-written."""

import bz2
import gzip
import json
import lzma

import datasets
import openpyxl
import pytest
from conftest import write
from xopen import xopen


@pytest.fixture
def preview(cli, tmp_path):
    def preview(kind, name, content, *flags, fails=False):
        path = tmp_path / name if content is None else write(tmp_path / name, content)
        return cli("preview", kind, "--data", path, *flags, fails=fails)

    return preview


def pairs(rows):
    return [(row["text"], row["label"]) for row in rows]


def choice(text, *labels):
    return {"data": {"text": text}, "annotations": [{"result": [{"value": {"choices": list(labels)}}]}]}


TWO = [("菜很新鲜，会再来", "好"), ("上菜太慢，都凉了", "差")]
CLASSIFY = {
    "a quoted field whose lines look like rows": (
        "a.csv",
        '"text","label"\n"汤好,好\n面也好","好"\n"太咸","差"\n"不错","好"\n"太慢","差"\n',
        [],
        [("汤好,好\n面也好", "好"), ("太咸", "差"), ("不错", "好"), ("太慢", "差")],
    ),
    "a first label that is also a column's name": (
        "a.tsv",
        "好吃\tY\n难吃\tN\n",
        ["--columns", "text,label"],
        [("好吃", "Y"), ("难吃", "N")],
    ),
    "a later row that looks like a header": (
        "a.tsv",
        "好吃\t美食\n评论\t情感\n想你\t情感\n",
        ["--columns", "text,label"],
        [("好吃", "美食"), ("评论", "情感"), ("想你", "情感")],
    ),
    "a listed name that is not the likeliest": (
        "a.csv",
        "标题,内容,标签\n甲,丙,1\n乙,丁,0\n",
        ["--columns", "标题,标签"],
        [("甲", "1"), ("乙", "0")],
    ),
    "an unknown name in the header": (
        "a.csv",
        "remark,label\n甲,1\n乙,0\n",
        ["--columns", "text,label"],
        [("甲", "1"), ("乙", "0")],
    ),
    "a heading beside a long text": (
        "a.csv",
        "title,content,label\n甲,一二三四,1\n乙,五六七八,0\n",
        [],
        [("一二三四", "1"), ("五六七八", "0")],
    ),
    "labels joined by #": (
        "a.csv",
        "text,label\n甲,音乐/舞蹈\n乙,C#\n丙,音乐/舞蹈#C#\n",
        [],
        [("甲", ["音乐/舞蹈"]), ("乙", ["C#"]), ("丙", ["C#", "音乐/舞蹈"])],
    ),
    "labels that a spreadsheet made floats": (
        "a.csv",
        "text,label\n甲,2\n乙,2.0\n丙,02\n丁,2\n",
        [],
        [("甲", "2"), ("乙", "2"), ("丙", "02"), ("丁", "2")],
    ),
    "lists of flags": (
        "a.jsonl",
        [{"text": "甲", "labels": [0, 1, 1]}, {"text": "乙", "labels": [1, 0, 0]}],
        [],
        [("甲", ["1", "2"]), ("乙", ["0"])],
    ),
    "one flag a row": ("a.csv", 'text,label\n甲,"[0, 1]"\n乙,"[1, 0]"\n', [], [("甲", "1"), ("乙", "0")]),
    "decimal classes": (
        "a.csv",
        "text,label\n甲,1.5\n乙,2\n丙,3\n",
        ["--decimal-labels"],
        [("甲", "1.5"), ("乙", "2"), ("丙", "3")],
    ),
    "fastText": (
        "a.txt",
        "".join(f"__label__{label} {text}\n" for text, label in TWO),
        ["--columns", "label,text"],
        TWO,
    ),
    "fastText with the label last": ("a.train", "".join(f"{text}\t__label__{label}\n" for text, label in TWO), [], TWO),
    "a separator of several marks": (
        "a.txt",
        "".join(f"7##{label}##{text}##词,语\n" for text, label in TWO),
        ["--columns", "_,label,text,_", "--separator", "##"],
        TWO,
    ),
    "Toutiao's separator": (
        "a.txt",
        "".join(f"7_!_{label}_!_{text}\n" for text, label in TWO),
        ["--columns", "_,label,text"],
        TWO,
    ),
    "doccano": ("a.jsonl", [{"id": 1, "data": text, "label": [label], "Comments": []} for text, label in TWO], [], TWO),
    "Label Studio": ("a.json", json.dumps([choice(*row) for row in TWO], indent=1), [], TWO),
    "Label Studio's CSV": (
        "a.csv",
        'id,sentiment,text\n1,好,甲\n2,"{""choices"": [""好"", ""快""]}",乙\n',
        ["--multi-label"],
        [("甲", ["好"]), ("乙", ["好", "快"])],
    ),
}


@pytest.mark.parametrize(("name", "content", "flags", "expected"), CLASSIFY.values(), ids=CLASSIFY)
def test_classification(preview, name, content, flags, expected):
    assert pairs(preview("classify", name, content, *flags)) == expected


DOUBTS = {
    "a query beside a title": (
        "classify",
        "a.tsv",
        "query\ttitle\tlabel\n怎么洗鞋\t洗鞋的办法\t1\n",
        [],
        "text=query,text_b=title",
    ),
    "two columns of labels": ("classify", "a.csv", "text,category,sentiment\n甲,餐饮,好\n", [], "label=sentiment"),
    "scores": (
        "classify",
        "a.csv",
        "text,label\n" + "".join(f"句{n},{n / 4}\n" for n in range(9)),
        [],
        "--decimal-labels",
    ),
    "joined labels that never stand alone": (
        "classify",
        "a.csv",
        "text,label\n甲,快|贵\n乙,快|好\n",
        [],
        "--multi-label",
    ),
    "a space before texts with commas": (
        "classify",
        "a.txt",
        "好 这家店的菜很新鲜，会再来\n差 这家店上菜实在太慢，都凉了\n",
        ["--columns", "label,text"],
        "--separator",
    ),
    "a title beside its verses": (
        "corpus",
        "a.jsonl",
        [{"title": "夜", "lines": ["灯下读书迟", "窗前月未移"]}],
        [],
        "--text-field lines",
    ),
    "whole sentences as tokens": (
        "ner",
        "a.conll",
        "小王在武汉读书。 -X- _ B-LOC\n\n天晴了。 -X- _ O\n",
        [],
        "every sentence is one token",
    ),
}


@pytest.mark.parametrize(("kind", "name", "content", "flags", "message"), DOUBTS.values(), ids=DOUBTS)
def test_a_doubt_is_put_to_the_user(preview, kind, name, content, flags, message):
    error = preview(kind, name, content, *flags, fails=True)
    assert f"{name}:" in error and message in error


def test_each_read_says_what_it_used_and_left_out(preview, cli):
    rows = preview("classify", "a.csv", "说明\n编号;上句;下句;类别\n1;甲;乙;是\n2;丙;丁;否\n")
    assert rows[0] == {"text": "甲", "text_b": "乙", "label": "是"}
    (line,) = cli.stderr.splitlines()
    assert "';', header on line 2" in line and "text = 上句, text_b = 下句, label = 类别; left out: 编号" in line


def test_a_second_sheet_is_never_dropped(preview, tmp_path):
    book = openpyxl.Workbook()
    for title, rows in {"一": [("text", "label"), TWO[0]], "二": [TWO[1]], "说明": [("仅供测试",)]}.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert "several sheets could hold the data (一, 二)" in preview("classify", "a.xlsx", None, fails=True)
    assert pairs(preview("classify", "a.xlsx:一", None)) == TWO[:1]
    assert pairs(preview("classify", "a.xlsx:一,二", None, "--columns", "text,label")) == TWO


def test_a_folder_for_each_class(preview, tmp_path, cli):
    for text, label in TWO:
        (tmp_path / "data" / label).mkdir(parents=True)
        write(tmp_path / "data" / label / "0.txt", text + "\n", "gb18030")
    write(tmp_path / "data" / "notes.txt", "说明")
    assert pairs(preview("classify", "data", None)) == TWO and "left out: notes.txt" in cli.stderr


@pytest.mark.parametrize(("name", "message"), [("train/好/0.txt", "splits, not labels"), ("好/a.csv", "holds tables")])
def test_a_folder_of_splits_or_tables_is_not_taken_for_classes(preview, tmp_path, name, message):
    (tmp_path / "data" / name).parent.mkdir(parents=True)
    write(tmp_path / "data" / name, "很好")
    assert message in preview("classify", "data", None, fails=True)


def test_long_quoted_texts_with_no_header(preview, cli):
    text = "\n".join("一二三四五六七")
    assert pairs(preview("classify", "a.csv", f'"{text}",1\n"{text}。",0\n' * 50, "--columns", "text,label"))[-2] == (
        text,
        "1",
    )
    assert "100 quoted row(s) of several lines" in cli.stderr


def test_parquet_gives_class_names(preview, tmp_path):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["差", "好"]))
    data = datasets.Dataset.from_dict({"text": [text for text, _ in TWO], "label": [1, 0]}, features)
    data.to_parquet(tmp_path / "a.parquet")
    assert pairs(preview("classify", "a.parquet", None)) == TWO


WUHAN = [{"start": 2, "end": 4, "text": "武汉", "labels": ["LOC"]}]
NER = {
    "numbered tokens": ("a.conll", "1 她 O\n2 在 O\n3 武 B-LOC\n4 汉 I-LOC\n", [], "她在武汉"),
    "numbered tokens and --columns": (
        "a.conll",
        "9 她 O\n7 在 O\n5 武 B-LOC\n3 汉 I-LOC\n",
        ["--columns", "_,text,label"],
        "她在武汉",
    ),
    "a title, quotes and the tag first": (
        "a.csv",
        '标注\n"tag";"char"\n"O";"她"\nO;";"\nB-LOC;武\nI-LOC;汉\n;\n',
        [],
        "她;武汉",
    ),
    "a comma as a token": ("a.csv", "她,O\n,,O\n武,B-LOC\n汉,I-LOC\n", [], "她,武汉"),
    "tags with the role last": ("a.txt", "她\tO\n在\tO\n武\tLOC-B\n汉\tLOC-I\n", [], "她在武汉"),
    "a sentence and its tags": ("a.tsv", "text\tlabel\n她在武汉\tO O B-LOC I-LOC\n", [], "她在武汉"),
    "the same with commas": ("a.csv", "text,label\n她在武汉,O O B-LOC I-LOC\n", [], "她在武汉"),
    "lists as pandas prints them": (
        "a.csv",
        "tokens,ner_tags\n\"['她在', '武汉']\",\"['O', 'B-LOC']\"\n",
        [],
        "她在武汉",
    ),
    "words with accents": ("a.conll", "José O\nnaïve O\nthé O\nà O\n武汉 B-LOC\n", [], "José naïve thé à武汉"),
    "offsets in UTF-16, shown by the text": ("a.jsonl", [{"text": "🙂武汉好", "label": WUHAN}], [], "🙂武汉好"),
    "offsets in UTF-16, shown by the end": ("a.jsonl", [{"text": "🙂武汉", "label": [[2, 4, "LOC"]]}], [], "🙂武汉"),
    "Label Studio's short export": (
        "a.json",
        json.dumps([{"id": 1, "text": "她在武汉", "label": WUHAN}]),
        [],
        "她在武汉",
    ),
    "Label Studio's full export": (
        "a.json",
        json.dumps([{"data": {"text": "她在武汉"}, "annotations": [{"result": [{"id": "x", "value": WUHAN[0]}]}]}]),
        [],
        "她在武汉",
    ),
    "doccano's spans": (
        "a.jsonl",
        [{"text": "她在武汉", "entities": [{"id": 1, "label": "LOC", "start_offset": 2, "end_offset": 4}]}],
        [],
        "她在武汉",
    ),
}


@pytest.mark.parametrize(("name", "content", "flags", "text"), NER.values(), ids=NER)
def test_entities(preview, name, content, flags, text):
    start = text.index("武汉")
    entity = {"text": "武汉", "label": "LOC", "start": start, "end": start + 2}
    assert preview("ner", name, content, *flags) == [{"text": text, "label": [entity]}]


def test_offsets_that_an_emoji_puts_in_doubt_are_named(preview, cli):
    preview("ner", "a.jsonl", [{"text": "🙂她在武汉读书", "label": [[4, 6, "LOC"]]}])
    assert "a.jsonl:1: " in cli.stderr and "'武汉' was meant" in cli.stderr


PLAYS = "老周在《江湖》中演掌柜"
SPANS = [
    {"id": 7, "label": "人", "start_offset": 0, "end_offset": 2},
    {"id": 8, "label": "角", "start_offset": 9, "end_offset": 11},
]
REGIONS = [
    {"id": f"r{s['id']}", "value": {"start": s["start_offset"], "end": s["end_offset"], "labels": ["人"]}}
    for s in SPANS
]
LINK = {"type": "relation", "from_id": "r8", "to_id": "r7", "direction": "left", "labels": ["饰演"]}
RELATIONS = {
    "h and t in a list": {
        "text": PLAYS,
        "spo_list": [{"h": {"name": "老周", "pos": [0, 2]}, "t": {"name": "掌柜"}, "relation": "饰演"}],
    },
    "CasRel": {"text": PLAYS, "triple_list": [["老周", "饰演", "掌柜"]]},
    "doccano": {"text": PLAYS, "entities": SPANS, "relations": [{"from_id": 7, "to_id": 8, "type": "饰演"}]},
    "Label Studio": {"data": {"text": PLAYS}, "annotations": [{"result": [*REGIONS, LINK]}]},
}


def triples(rows):
    return [(row["head"], row["relation"], row["tail"]) for row in rows]


@pytest.mark.parametrize("row", RELATIONS.values(), ids=RELATIONS)
def test_relations(preview, row):
    assert triples(preview("relation", "a.jsonl", [row])) == [("老周", "饰演", "掌柜")]


def test_every_slot_of_a_duie_object_is_a_row(preview):
    row = {
        "text": PLAYS,
        "spo_list": [{"subject": "老周", "predicate": "饰演", "object": {"@value": "掌柜", "inWork": "江湖"}}],
    }
    assert triples(preview("relation", "a.jsonl", [row])) == [("老周", "饰演", "掌柜"), ("老周", "饰演_inWork", "江湖")]


def texts(rows):
    return [row["text"] for row in rows]


def test_wikiextractor(preview):
    content = '<doc id="1" title="茶">\n茶\n\n茶 &amp; 水。\n\n</doc>\n<doc id="2" title="酒">\n酒\n</doc>\n'
    assert texts(preview("corpus", "wiki_07", content)) == ["茶\n\n茶 & 水。", "酒"]


def test_big5_with_a_euro_sign(preview, tmp_path):
    lines = ["這趟旅行的機票非常便宜。", "來回只花了€80，我們都很開心。"]
    write(tmp_path / "a.txt", "\n".join(lines), "cp950")
    assert texts(preview("corpus", "a.txt", None)) == lines


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_files_are_read_and_damaged_ones_named(preview, tmp_path, suffix):
    lines, path = [f"第{n}行。" for n in range(500)], tmp_path / f"a.jsonl.{suffix}"
    with {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open, "zst": xopen}[suffix](path, "wt") as file:
        file.writelines(json.dumps({"text": line}) + "\n" for line in lines)
    assert texts(preview("corpus", path.name, None)) == lines
    whole = path.read_bytes()
    for damaged in (whole[:-40], whole[:20] + bytes(40) + whole[60:]):
        path.write_bytes(damaged)
        assert "the file is damaged" in preview("corpus", path.name, None, fails=True)


@pytest.mark.parametrize("blanks", [[500], [1], [100, 400, 900]])
def test_a_stray_blank_line_joins_no_documents(preview, blanks):
    lines = [f"第{n}条消息。" for n in range(1000)]
    assert (
        texts(preview("corpus", "a.txt", "".join("\n" * (n in blanks) + f"{line}\n" for n, line in enumerate(lines))))
        == lines
    )


def test_long_documents_with_a_sentence_on_each_line_stay_whole(preview):
    documents = ["\n".join(f"第{n}篇第{line}句。" for line in range(60)) for n in range(20)]
    assert texts(preview("corpus", "a.txt", "\n\n".join(documents))) == documents


def test_a_corpus_folder_reports_all_that_it_leaves_out(preview, tmp_path, cli):
    (folder := tmp_path / "news").mkdir()
    for name in ("license_plate_news.txt", "readme_of_a_city.txt", "LICENSE", "README.md", ".hidden"):
        write(folder / name, f"这是{name}")
    write(folder / "info.json", [{"version": 3}])
    for name in ("a.png", "b.zip"):
        (folder / name).write_bytes(bytes(range(256)) * 9)
    assert texts(preview("corpus", "news", None)) == ["这是license_plate_news.txt", "这是readme_of_a_city.txt"]
    left_out = [line.split(": left out: ")[0].rpartition("/")[2] for line in cli.stderr.splitlines()[1:]]
    assert left_out == [".hidden", "LICENSE", "README.md", "a.png", "b.zip", "info.json"]
    for name in ("x.jsonl", "y.jsonl"):
        write(folder / name, [{"摘要": "可能是正文"}])
    preview("corpus", "news", None, fails=True)
    assert "x.jsonl:1: no 'text' column" in cli.stderr and "y.jsonl:1: no 'text' column" in cli.stderr
