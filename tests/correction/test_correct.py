"""All the text here is model-written."""

import sys
from pathlib import Path

import jieba
import numpy as np
import pytest
import torch
import transformers
from conftest import DOCUMENTS, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pypinyin import lazy_pinyin

from stylebert import Corrector, InputError, correct
from stylebert.arrays import code_points
from stylebert.cli import main
from stylebert.correction.dictionary import LONGEST, Dictionary
from stylebert.correction.own_lists import read_terms
from stylebert.modeling.channels import Channel, register_channel, symbol_table
from stylebert.modeling.likeness import NAMES, Likeness
from stylebert.tasks.correction_scores import correction_scores
from stylebert.text.lexicon import common_characters, package_lexicon
from stylebert.text.pieces import pieces_of

TYPED, RIGHT = "北京是中国的手都，也是一座古城。", "北京是中国的首都，也是一座古城。"
FONT = Path("/usr/share/fonts/truetype/arphic/ukai.ttc")


@pytest.fixture(scope="module")
def eager(pretrained):
    """It changes much of whatever it is given."""
    return Corrector(pretrained, threshold=0.02, precision="fp32")


@pytest.fixture(scope="module")
def from_bert():
    return Corrector()


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "right", "reason"),
    [
        ("少先队员因该为老人让坐", "少先队员应该为老人让座", "similar sound"),
        ("我们明天去图书官看书。", "我们明天去图书馆看书。", "same sound"),
        ("他己经把作业写完了。", "他已经把作业写完了。", "similar shape"),
        ("我们明天去图书官看书。图书官很大。", "我们明天去图书馆看书。图书馆很大。", "same sound"),
        ("今天天气很好，我们去公园散步。", "今天天气很好，我们去公园散步。", ""),
        ("妹妹喜欢吃苹惈和香蕉。", "妹妹喜欢吃苹果和香蕉。", "same sound"),  # the vocabulary lacks 惈
    ],
)
def test_bert_corrects_with_no_training(from_bert, typed, right, reason):
    result = from_bert(typed)
    assert result["corrected"] == right and (not reason or reason in result["edits"][0]["reason"])


@pytest.mark.hub
@pytest.mark.slow
def test_a_long_text_is_corrected_throughout(from_bert):
    text = "".join(
        f"{document}我们明天去图书官看书。" for document in (DOCUMENTS[1] + DOCUMENTS[2], DOCUMENTS[3] + DOCUMENTS[4])
    )
    assert from_bert(f"{text}\r\n{text}")["corrected"] == f"{text}\r\n{text}".replace("官", "馆")


def test_a_pretrained_stylebert_corrects_what_it_knows(cli, pretrained):
    (result,) = cli("correct", TYPED, "--model", pretrained)
    (edit,) = result["edits"]
    assert result["corrected"] == RIGHT and edit.pop("probability") >= 0.5
    assert edit == {"start": 6, "end": 7, "from": "手", "to": "首", "reason": "same sound"}


def test_a_small_model_must_be_surer_than_a_bert(pretrained, bert_folder):
    correctors = Corrector(pretrained), Corrector(pretrained, threshold=0.5), Corrector(bert_folder)
    assert [corrector.finder.threshold for corrector in correctors] == [0.8, 0.5, 0.5]


@settings(max_examples=40)
@given(st.text("北京是中国的手都天汽很号，。 \r\n\t\u200bAé1😀國學們⾏𰻞\ud800", max_size=150))
def test_all_outside_an_edit_comes_back_as_it_was(eager, text):
    result = eager(text)
    rebuilt = list(text)
    for edit in result["edits"]:
        assert text[edit["start"] : edit["end"]] == edit["from"] and edit["from"] in "北京是中国的手都天汽很号"
        assert edit["to"] not in package_lexicon().simplified and 0.02 <= edit["probability"] <= 1
        rebuilt[edit["start"]] = edit["to"]
    assert result["corrected"] == "".join(rebuilt) and result["text"] == text


def test_traditional_text_gets_no_simplified_character(eager):
    edits = [
        edit
        for result in eager(["這個學校的老師很認真地叫我們中過話", "我們今天去公元散步，天汽很號"])
        for edit in result["edits"]
    ]
    assert edits and not {edit["to"] for edit in edits} & set(package_lexicon().simplified.values())


@given(st.text("甲，。\n", max_size=200), st.integers(8, 60))
def test_pieces_are_short_and_cover_every_line(text, longest):
    pieces = [text[part] for part in pieces_of(text, longest)]
    assert "".join(pieces) == text.replace("\n", "") and all(0 < len(piece) <= longest for piece in pieces)


def test_protected_terms_stay_and_own_corrections_are_made(pretrained, tmp_path):
    own = write(tmp_path / "own.txt", "古城 -> 历史名城\n手都\t守都\n", "gb18030")
    for terms in (write(tmp_path / "terms.txt", "的手都\n"), "别的，的手都", ["手都"]):
        result = correct(TYPED, pretrained, protect=terms, corrections=own)
        assert result["corrected"] == "北京是中国的手都，也是一座历史名城。"
    assert result["edits"] == [
        {"start": 13, "end": 15, "from": "古城", "to": "历史名城", "probability": 1, "reason": "your list"}
    ]
    assert correct(TYPED, pretrained, corrections={"手都": "守都"}, threshold=1)["corrected"] == TYPED.replace(
        "手", "守"
    )
    with pytest.raises(InputError, match=r"own\.txt:2: write the wrong form"):
        correct(TYPED, pretrained, corrections=write(own, "甲 乙\n丙\n"))
    with pytest.raises(InputError, match="no such file"):
        correct(TYPED, pretrained, protect="nmaes.txt")


def test_a_term_stays_a_term_beside_a_file_of_its_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "手都", "古城\n")
    assert read_terms(["手都", "长" * 300, "./手都"]) == ["手都", "长" * 300, "古城"]
    assert "write ./手都" in capsys.readouterr().err


def test_every_row_of_a_file_keeps_its_place(cli, pretrained, tmp_path):
    rows = cli("correct", "--model", pretrained, "--data", write(tmp_path / "a.txt", f" {TYPED} \n\nabc\n"))
    assert [row.get("corrected") for row in rows] == [f" {RIGHT} ", None, "abc"]
    assert [row.get("corrected") for row in correct([TYPED, "", None], pretrained)] == [RIGHT, "", None]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", f"{TYPED}\t{RIGHT}\n{RIGHT}\t{RIGHT}\n天气好\t天气很好\n"),
        ("a.txt", f"1\t{TYPED}\t{RIGHT}\n0\t{RIGHT}\t{RIGHT}\n1\t天气好\t天气很好\n"),
        ("a.json", [{"src": a, "tgt": b} for a, b in [(TYPED, RIGHT), (RIGHT, RIGHT), ("天气好", "天气很好")]]),
    ],
    ids=["two columns", "a count first", "JSON"],
)
def test_pairs_are_scored_and_unequal_ones_reported(cli, pretrained, tmp_path, name, content):
    (scores,) = cli("correct", "--model", pretrained, "--score", "--data", write(tmp_path / name, content))
    assert (scores["examples"], scores["recall"], scores["pairs_of_unequal_length"]) == (3, 0.5, 1)
    assert f"{name}:3: the two texts differ in length" in cli.stderr


def test_the_scores_by_hand():
    rows = [
        ("甲乙", "甲丙", "甲丙"),
        ("甲乙", "丙丁", "丙戊"),
        ("甲乙", "丙乙", "甲乙"),
        ("甲乙", "甲乙", "丙乙"),
        ("甲", "甲", "甲"),
    ]
    expected = {"precision": 1 / 3, "recall": 1 / 3, "detection_f1": 2 / 3, "character_f1": 0.5, "pycorrector_f1": 0.4}
    expected |= {"character_detection_precision": 0.75, "right_sentences_changed": 0.5}
    scores = correction_scores(rows)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_a_terminal_gets_colour_and_no_control_codes_of_the_inputs(pretrained, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert main(["correct", "--model", str(pretrained), f"{TYPED}\x1b[2J"]) == 0
    shown = capsys.readouterr().out
    assert "\x1b[1;32m首" in shown and "same sound" in shown and "\x1b[2J" not in shown


def test_a_model_for_another_task_is_refused(cli, classifier):
    assert "Give a pretrained model" in cli("correct", "好", "--model", classifier, fails=True)


def test_the_models_expectations_are_those_of_a_plain_pass(bert_folder):
    evidence, text = Corrector(bert_folder, precision="fp32").finder.evidence, "今天天气很好"
    bert, tokenizer = (
        kind.from_pretrained(bert_folder) for kind in (transformers.BertForMaskedLM, transformers.BertTokenizer)
    )
    tokens = tokenizer.convert_tokens_to_ids(list(map(chr, evidence.alphabet.characters)))

    @torch.no_grad()
    def plain(shown):
        return bert(**tokenizer(shown, return_tensors="pt")).logits[0, 1:-1, tokens].log_softmax(dim=1).numpy()

    reading = evidence.read(["abc", text])
    assert np.allclose(reading.expected, plain(text), atol=1e-4)
    together, apart = plain("[MASK]天天气[MASK]大"), plain("今[MASK]天气很大")
    assert np.allclose(
        evidence.expect_masked(reading, np.array([0, 1, 4]), np.array([0] * 5 + [ord("大")])),
        [together[0], apart[1], together[4]],
        atol=1e-4,
    )


def test_the_dictionarys_gain_is_that_of_cutting_the_changed_text_anew():
    jieba.initialize()

    def best(text):
        cuts = [0.0]
        for end in range(1, len(text) + 1):
            counts = {n: jieba.dt.FREQ.get(text[end - n : end]) or (n == 1) for n in range(1, min(end, LONGEST) + 1)}
            cuts.append(max(cuts[end - n] + np.log(count / jieba.dt.total) for n, count in counts.items() if count))
        return cuts[-1]

    dictionary, text, others = Dictionary(None), "少先对员因该让坐", "队应座的少"
    points = np.pad(code_points(text).astype(np.int64), (0, 1))
    candidates = np.tile(code_points(others), (len(text), 1))
    gains = dictionary.with_character(dictionary.segment(points), np.arange(len(text)), candidates)[..., 0]
    expected = [[best(text[:at] + new + text[at + 1 :]) - best(text) for new in others] for at in range(len(text))]
    assert np.allclose(gains, expected, atol=1e-3)


def likenesses(typed, channels):
    lexicon, characters = package_lexicon(), common_characters()
    likeness = Likeness(lexicon, lexicon.glyph_rows[code_points(characters)], channels)
    table = likeness.of(lexicon.glyph_rows[ord(typed)])[0]
    return {name: dict(zip(characters, column.tolist())) for name, column in zip(NAMES, table.T)}


def test_each_channel_gives_its_own_likeness_and_no_other():
    sound, shape = likenesses("情", {"pinyin": None}), likenesses("情", {"chaizi": None})
    assert {lazy_pinyin(character)[0] for character, value in sound["syllable"].items() if value} == {"qing"}
    assert sound["near syllable"]["秦"] and not sound["any syllable"]["秦"] and not any(sound["components"].values())
    assert min(shape["components"][c] for c in "青请清") > shape["components"]["快"] > shape["components"]["秦"] == 0
    assert not any(shape["syllable"].values()) and not any(shape["keys"].values())


def test_a_users_own_channel_takes_part(pretrained):
    @register_channel("halves")
    class Halves(Channel):
        def table(self, lexicon, config):
            return symbol_table([{"手": "ab", "首": "ac"}.get(character, "") for character in lexicon.characters])

    def chance(channels):
        edits = correct(TYPED, pretrained, channels=channels, threshold=1e-4)["edits"]
        return sum(edit["probability"] for edit in edits if (edit["from"], edit["to"]) == ("手", "首"))

    assert chance("char,halves") > chance("char")


@pytest.mark.skipif(not FONT.exists(), reason="needs Debian's fonts-arphic-ukai")
def test_the_font_channel_finds_look_alikes(pretrained):
    evidence = Corrector(pretrained, channels="char,font", fonts=FONT).finder.evidence
    ranks = evidence.likeness.of(evidence.encoder.lexicon.glyph_rows[ord("己")])[0][:, -1]
    assert "已" in map(chr, evidence.alphabet.characters[np.argsort(ranks)[-4:]])
