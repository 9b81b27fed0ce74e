"""All the text here is model-written."""

import json
import re
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from conftest import DOCUMENTS, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pypinyin import Style as Spelling
from pypinyin import pinyin

from stylebert import Corrector, InputError, Predictor, StyleBertTokenizer, evaluate, export, finetune
from stylebert.finetuning.plan import plan_finetuning
from stylebert.finetuning.run import build_model
from stylebert.modeling.channels import Channel, register_channel, symbol_table
from stylebert.modeling.correction_head import StyleBertForSpellingCorrection
from stylebert.modeling.likeness import NAMES, Likeness, model_tables
from stylebert.modeling.rescoring import Choices, Rescorer
from stylebert.noise.mistakes import Lookalikes, Mistakes, Style, style_of
from stylebert.tasks.base import Record
from stylebert.tasks.correct import Correct
from stylebert.text.alphabet import Alphabet
from stylebert.text.encoder import IGNORED
from stylebert.text.lexicon import package_lexicon

TYPED, RIGHT = "北京是中国的手都，也是一座古城。", "北京是中国的首都，也是一座古城。"
SENTENCES = list(dict.fromkeys(re.findall(r"[^。\n]{6,24}。", "".join(DOCUMENTS))))[:60]
PAIRS = [(TYPED, RIGHT), *((text.replace("是", "事").replace("在", "再"), text) for text in SENTENCES)]


@pytest.fixture(scope="module")
def trained(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corrector")
    data = write(folder / "pairs.tsv", "".join(f"{typed}\t{right}\n" for typed, right in PAIRS))
    dev = write(folder / "dev.tsv", "".join(f"{typed}\t{right}\n" for typed, right in PAIRS[-12:]))
    result = finetune("correct", model=pretrained, train=data, dev=dev, out=folder / "model", epochs=3)
    assert result["f1"] > 0.7
    return folder / "model"


@pytest.fixture(scope="module")
def eager(trained):
    return Corrector(trained, threshold=1e-4)


@pytest.fixture(scope="module")
def lookalikes(encoder):
    return Lookalikes(Alphabet(encoder))


def test_the_commands_agree_on_a_fine_tuned_model(cli, trained):
    (predicted,), (corrected,) = cli("predict", "--model", trained, TYPED), cli("correct", "--model", trained, TYPED)
    assert (
        predicted == corrected and corrected["corrected"] == RIGHT and corrected["edits"][0]["reason"] == "same sound"
    )
    data, reported = trained.parent / "dev.tsv", json.loads((trained / "result.json").read_text())
    (evaluated,) = cli("evaluate", "--model", trained, "--data", data)
    (scored,) = cli("correct", "--model", trained, "--data", data, "--score")
    assert evaluated["f1"] == scored["f1"] == pytest.approx(reported["f1"], abs=0.05)
    assert "no effect for a fine-tuned" in cli("correct", "好", "--model", trained, "--channels", "wubi", fails=True)


def test_the_users_lists_and_threshold_hold(trained):
    assert Corrector(trained, protect=["手都"], corrections={"古城": "名城"})(TYPED)["corrected"] == TYPED.replace(
        "古", "名"
    )
    assert Corrector(trained, threshold=1)(TYPED)["edits"] == []


@pytest.mark.parametrize(("doubt", "expected", "readings"), [(0.3, "天气很好", 1), (0.0, "天气很号", 0)])
def test_a_text_that_has_changed_and_still_has_doubts_is_read_again(encoder, doubt, expected, readings):
    task, records = Correct(Correct.Settings(max_length=32), encoder), [Record("", (t,)) for t in ("天汽很号", "很号")]
    windows, read = task.windows(records), []

    def output(window, **chances):
        rows = np.zeros((len(window), 2))
        for place, (to, chance) in zip((2, -2), chances.items()):
            rows[place] = chance, task.alphabet.columns[ord(to)]
        return rows

    def run(again):
        read.extend(window.ids.tolist() for window in again)
        return {0: output(again[0], 是=0.9, 好=0.8)}

    outputs = {0: output(windows[0], 气=0.7, 好=doubt), 1: output(windows[1], 好=doubt)}
    task.revise(records, windows, outputs, run)
    assert [task.predict(records[n], [windows[n]], [outputs[n]])["corrected"] for n in (0, 1)] == [expected, "很号"]
    assert read == [task.windows([Record("", ("天气很号",))])[0].ids.tolist()] * readings


def test_long_texts_and_unknown_characters_are_corrected(trained):
    predictor = Predictor(trained)
    assert "艏" not in predictor.task.encoder.vocabulary
    assert predictor(TYPED.replace("手", "艏"))["corrected"] == RIGHT
    assert predictor("한" * 200 + f"\r\n{TYPED}" * 30)["corrected"] == "한" * 200 + f"\r\n{RIGHT}" * 30


@settings(max_examples=40)
@given(st.text("北京是中国的手都天汽很号，。 \r\n\t\u200bAé1😀國學們⾏𰻞\ud800", max_size=150))
def test_only_simplified_characters_are_ever_changed(eager, text):
    result, rebuilt = eager(text), list(text)
    for edit in result["edits"]:
        assert text[edit["start"]] == edit["from"] in "北京是中国的手都天汽很号𰻞" and edit["to"] != edit["from"]
        rebuilt[edit["start"]] = edit["to"]
    assert result["corrected"] == "".join(rebuilt)


def test_traditional_text_gets_no_simplified_character(eager):
    edits = eager("這個學校的老師很認真地叫我們中過話，我們去公元散步")["edits"]
    assert edits and not {edit["to"] for edit in edits} & set(package_lexicon().simplified.values())


def test_transformers_conventions_hold(trained):
    model, tokenizer = (
        StyleBertForSpellingCorrection.from_pretrained(trained),
        StyleBertTokenizer.from_pretrained(trained),
    )
    labels = model(**tokenizer([TYPED, "好"], padding=True, return_tensors="pt")).logits[0, 1:-1].argmax(dim=1)
    assert [model.config.id2label[label] for label in labels[5:8].tolist()] == ["keep", "首", "keep"]


@pytest.mark.slow
def test_an_exported_corrector_corrects_as_the_original(trained, tmp_path):
    export(model=trained, out=tmp_path)
    texts = [typed for typed, _ in PAIRS[:8]]
    got, expected = Corrector(tmp_path)(texts), Corrector(trained, precision="fp32")(texts)
    assert [row["corrected"] for row in got] == [row["corrected"] for row in expected]
    assert got[0]["edits"][0]["probability"] == pytest.approx(expected[0]["edits"][0]["probability"], abs=1e-3)


def test_the_head_adds_each_channels_likeness_to_berts_logits(bert_folder, tmp_path):
    @register_channel("halves")
    class Halves(Channel):
        def table(self, lexicon, config):
            return symbol_table([{"手": "ab", "首": "ac"}.get(character, "") for character in lexicon.characters])

    rows = [{"text": typed, "corrected": right} for typed, right in PAIRS]
    channels = "char,pinyin,wubi,chaizi,halves"
    plan = plan_finetuning("correct", model=bert_folder, train=rows, out=tmp_path, channels=channels)
    model, alphabet, lexicon = build_model(plan).eval(), plan.task.alphabet, plan.task.encoder.lexicon
    bert, tokenizer = (
        k.from_pretrained(bert_folder) for k in (transformers.BertForMaskedLM, transformers.BertTokenizer)
    )
    inputs = tokenizer("手都", return_tensors="pt")
    with torch.no_grad():
        gates = model.likeness.gates.bias.copy_(torch.arange(1.0, len(NAMES) + 2) / 4).numpy()
        logits, plain = model(**inputs).logits[0, 1].numpy(), bert(**inputs).logits[0, 1, alphabet.tokens].numpy()
    tables = model_tables(channels.split(","), model, lexicon)
    alike = Likeness(lexicon, lexicon.glyph_rows[alphabet.characters], tables).of(lexicon.glyph_rows[ord("手")])[0]
    own, meant = alphabet.columns[[ord("手"), ord("首")]]
    assert alike[meant, -1] > 200 and logits[0] == pytest.approx(plain[own] + gates[-1], abs=1e-3)
    assert np.allclose(np.delete(logits[1:] - plain - alike / 255 @ gates[:-1], own), 0, atol=0.05)


def test_a_knocked_out_channel_leaves_the_head_too(trained):
    rows = [{"text": RIGHT.replace("首", typo), "corrected": RIGHT} for typo in "艏狩绶"]
    assert evaluate(model=trained, data=rows, without="pinyin")["recall"] < evaluate(model=trained, data=rows)["recall"]


def test_every_epoch_shows_other_typos_and_labels_them(pretrained, tmp_path):
    text = write(tmp_path / "raw.txt", "\n".join(SENTENCES))
    task = plan_finetuning("correct", model=pretrained, train=text, out=tmp_path / "out").task
    task.configure(config := transformers.BertConfig())
    record = Record("", (f"abc {TYPED}國",), f"abc {RIGHT}国")
    windows = task.vary([record] * 40, task.windows([record]) * 40, np.arange(40) * 37)
    assert len({window.ids.tobytes() for window in windows}) > 8
    for window in windows:
        shown = zip(window.ids[0].tolist(), task.target(record, window).tolist())
        mended = [
            config.id2label[label] if label else task.encoder.tokens[token]
            for token, label in shown
            if label != IGNORED
        ]
        assert "".join(mended) == re.sub("[，。]", "", RIGHT)


def test_raw_text_alone_trains_a_corrector(cli, pretrained, tmp_path):
    text = write(tmp_path / "raw.txt", "\n".join([RIGHT, *SENTENCES]))
    (result,) = cli(
        "finetune", "correct", "--model", pretrained, "--train", text, "--out", tmp_path / "a", "--epochs", 2
    )
    assert "typos are drawn" in cli.stderr and result["character_recall"] > 0.3
    assert Corrector(tmp_path / "a")(TYPED)["corrected"] == RIGHT
    assert "--columns" in cli("correct", "--model", tmp_path / "a", "--data", text, "--score", fails=True)


@pytest.mark.parametrize(
    ("name", "header", "separator"), [("a.csv", "text,fixed\n", ","), ("a.txt", "", " "), ("a.txt", "", "，")]
)
def test_pairs_in_an_unknown_layout_are_not_taken_for_raw_text(pretrained, tmp_path, name, header, separator):
    lines = (
        f"{typed}{separator}{right}\n" for typed, right in [("北京是手都", "北京是首都"), ("天汽很好", "天气很好")]
    )
    data = write(tmp_path / name, header + "".join(lines))
    with pytest.raises(InputError, match="--columns"):
        finetune("correct", model=pretrained, train=data, out=tmp_path / "a")


def test_drawn_typos_are_of_the_kinds_asked_for(lookalikes):
    def typos(kind):
        mistype = Mistakes(lookalikes, Style({kind: 1}, {1: 1}, {1: 1}))
        assert mistype(RIGHT, 1) == mistype(RIGHT, 1)
        return {(a, b) for key in range(60) for a, b in zip(mistype(f"a {RIGHT}國", key), f"a {RIGHT}國") if a != b}

    def sounds(character):
        return set(pinyin(character, Spelling.NORMAL, heteronym=True)[0])

    heard, seen = typos("same sound"), typos("similar shape")
    assert len(heard) > 30 and all(sounds(typed) & sounds(meant) and meant in RIGHT for typed, meant in heard)
    assert sum(bool(sounds(typed) & sounds(meant)) for typed, meant in seen) < len(seen) / 2


def test_drawn_typos_follow_the_users_pairs(lookalikes):
    misread = [("己经", "已经"), ("末来", "未来"), ("土兵", "士兵"), ("人口", "入口"), ("问题", "问题")]
    style = style_of([*misread, *[("曰子", "日子")] * 20], lookalikes)
    assert style.kinds["similar shape"] > Style().kinds["similar shape"] / 10
    mistype = Mistakes(lookalikes, style)
    drawn = Counter(mistype("日子", key) for key in range(100))
    assert [text for text, _ in drawn.most_common(2)] in (["曰子", "日子"], ["日子", "曰子"])


def test_what_only_one_text_says_is_not_stored():
    private, common = [11, 12, 13, 14], [21, 22, 23]
    texts = [[0, 0, *private, *common]] * 2 + [[0, 0, 31, *common]]  # the first text is in two rows
    owners = np.repeat([0, 0, 1], list(map(len, texts)))
    rescorer = Rescorer.of(np.concatenate(texts), owners, np.array([7]), np.array([9]), [0, 1, 2])
    tokens = torch.tensor(texts[0])[:, None]
    features = rescorer.features(Choices(tokens, tokens.float(), tokens, tokens[:, 0]))
    assert features.pairs.flatten().square().round().tolist()[1:8] == [0, 0, 0, 0, 0, 3, 3]
    assert features.triples.flatten().square().round().tolist()[:7] == [0, 0, 0, 0, 0, 0, 3]


def test_the_rescorer_counts_and_learns_to_prefer_what_it_counted():
    generator, (count, width) = np.random.default_rng(0), (300, 40)
    terms = generator.integers(3, width, (30, 3))
    text = np.pad(terms[generator.integers(30, size=count)], ((0, 0), (2, 0))).ravel()
    owners, typed = np.repeat(np.arange(count), 5), text.copy()
    rescorer = Rescorer.of(text, owners, np.array([7, 7]), np.array([9, 9]), [0, 1, 2])
    typed[3::10] = (typed[3::10] - 2) % (width - 3) + 3
    # The model is as sure of the right token as of keeping a typo, and as doubtful of some right ones.
    logits = torch.zeros(len(text), width).index_fill(1, torch.tensor(0), 6)
    logits[range(3, len(text), 10), text[3::10]], logits[range(4, len(text), 10), typed[3::10]] = 5.9, 5.9
    tokens, labels = torch.from_numpy(typed), np.where(typed == text, 0, text)
    choices = rescorer.choices(logits.log_softmax(dim=1), torch.arange(width), tokens, tokens)
    seen, options = Counter(zip(text, text[1:], text[2:])), choices.tokens[2:5].tolist()
    expected = [[[seen[a, b, c] for c in options[2]] for b in options[1]] for a in options[0]]
    assert np.allclose(rescorer.features(choices).triples[2].square(), expected)
    best = rescorer(choices, rescorer.fit(choices.flattened().numpy(), labels)).argmax(dim=1, keepdim=True)
    assert (choices.labels.gather(1, best)[:, 0].numpy() == labels).mean() > 0.99
