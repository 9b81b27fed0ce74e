import sys
from pathlib import Path

import pytest
from conftest import SAMPLE, run_command, write

from stylebert.cli import main

ROOT = Path(__file__).parents[2]


def test_inspect(cli):
    ((text, tokens),) = (entry.values() for entry in cli("inspect", "数 銀行A龘", "--json"))
    assert text == "数 銀行A龘"
    assert tokens[0] == {
        "token": "数",
        "start": 0,
        "end": 1,
        "word": 0,
        "pinyin": "shu4",
        "wubi": "ovty",
        "chaizi": ["娄", "攴"],
    }
    assert [(t["token"], t["start"], t["word"], t["pinyin"]) for t in tokens[1:4]] == [
        ("銀", 2, 1, "yin2"),
        ("行", 3, 1, "hang2"),
        ("a", 4, 2, None),
    ]


def test_inspect_gives_a_line_for_each_line(cli, tmp_path, pretrained):
    data = write(tmp_path / "a.txt", "今天天气很好\n\n一\u2028二\n")
    entries = cli("inspect", "--data", data, "--model", pretrained, "--json", "--mask", "--replace", "mask=1")
    assert [entry["text"] for entry in entries] == ["今天天气很好", "", "一\u2028二"]
    hidden = [token["shown"] for token in entries[0]["tokens"] if token["target"]]
    assert hidden and all(
        shown == {"token": "[MASK]", "pinyin": None, "wubi": None, "chaizi": None} for shown in hidden
    )


def test_inspect_table_shows_brackets_as_text(capsys):
    assert main(["inspect", "[/b]银行", "--mask", "--masking", "macbert"]) == 0
    assert "hang2" in capsys.readouterr().out


def test_help_and_inspect_do_not_import_torch():
    code = "import sys; from stylebert.cli import main; main(['inspect', '好'])\n"
    code += "print({'torch', 'transformers'} & set(sys.modules))"
    assert run_command(sys.executable, "-c", code).stdout.endswith("set()\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--init", "/no/such/model"], "no such model folder"),
        (["--corpus", "/no/such/file.txt"], "no such file"),
        (["--steps", "0"], "steps is '0'"),
        (["--stepz", "1"], "--stepz"),
        (["--channels", "char,cangjie"], "Unknown channel"),
        (["--replace", "mask=0.5"], "add up to 1"),
        (["--init", "x", "--size", "tiny"], "exclude each other"),
    ],
)
def test_bad_settings_fail_before_anything_is_written(cli, tmp_path, flags, message):
    assert message in cli("pretrain", "--corpus", SAMPLE, "--out", tmp_path / "out", *flags, fails=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_tiny_demo(tmp_path, capsys):
    assert main(["demo", "--size", "tiny", "--out", str(tmp_path)]) == 0
    shown = capsys.readouterr().out
    assert (
        "手都，也是一座古城。 -> 北京是中国的首都" in shown
        and "首[MASK]，也是一座古城。 -> 北京是中国的首都" in shown
        and "香港 -> 出生于" in shown
    )
