import jieba
import numpy as np
import pypinyin
import pytest
import pywubi
import transformers
from conftest import BERT, DOCUMENTS, TEXTS, write
from hypothesis import given
from hypothesis import strategies as st

from stylebert import InputError, StyleBertTokenizer
from stylebert.text.encoder import PINYIN, TOKEN, WORD_START, TextEncoder

AWKWARD = "银行樂〇𰻞⾏⻓\uf900한é\u0301İßΣ“—…a1 \t\n\u200b\u2028\ufffd\0😀[]#"
any_text = st.text(st.one_of(st.sampled_from(AWKWARD), st.characters(), st.characters(categories=["Cs"])), max_size=30)
FIELDS = ("input_ids", "pinyin_ids", "glyph_ids")


def readings(encoder, text):
    return " ".join(encoder.lexicon.readings[row] or "-" for row in encoder.encode([text]).ids[PINYIN])


def words(encoder, text):
    encoded = encoder.encode([text], boundaries=True)
    starts = encoded.offsets[0, encoded.flags & WORD_START > 0].tolist()
    return [text[start:end].strip() for start, end in zip(starts, [*starts[1:], None])]


@given(st.lists(any_text, min_size=1, max_size=4))
def test_array_encoder_equals_the_wordpiece_tokenizer(encoder, tokenizer, texts):
    encoded = encoder.encode(texts, boundaries=True)
    expected = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True)
    for index, part in enumerate(encoded.texts()):
        assert encoded.ids[:, part].tolist() == [expected[field][index] for field in FIELDS]
        assert list(map(tuple, encoded.offsets[:, part].T.tolist())) == expected["offset_mapping"][index]


@given(any_text, any_text)
def test_features_stay_on_their_characters(encoder, before, after):
    text = f"{before} 银行 {after}"
    encoded = encoder.encode([text])
    at = encoded.offsets[0].tolist().index(len(before) + 2)
    assert encoder.lexicon.readings[encoded.ids[PINYIN, at]] == "hang2"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("银行", "yin2 hang2"),
        ("行走", "xing2 zou3"),
        ("銀行音樂重慶", "yin2 hang2 yin1 yue4 chong2 qing4"),
        ("银\u200b行", "yin2 hang2"),
        ("银⾏", "yin2 hang2"),
        ("⻓江", "chang2 jiang1"),
        ("一个不要", "yi1 ge4 bu4 yao4"),
        ("an女了", "- - nv3 le5"),
        ("頭髮乾淨", "tou2 fa4 gan1 jing4"),
        ("隨著著名", "sui2 zhe5 zhu4 ming2"),
        ("𰻞𰻞", "biang2 biang2"),
    ],
)
def test_readings(encoder, text, expected):
    assert readings(encoder, text) == expected


def test_readings_mostly_agree_with_pypinyin(encoder):
    text = "".join(
        character for character in "".join(DOCUMENTS[:20]) if "一" <= character <= "鿿" or character in "，。"
    )
    theirs = pypinyin.lazy_pinyin(text, pypinyin.Style.NORMAL, errors=lambda run: ["-"] * len(run))
    ours = [reading.rstrip("12345") for reading in readings(encoder, text).split()]
    assert np.mean([a == b for a, b in zip(ours, theirs, strict=True)]) > 0.99


def test_characters_outside_the_vocabulary_keep_their_shapes(encoder):
    token, _, glyph = encoder.encode(["龘"]).ids[:, 0]
    assert token == encoder.unk_id
    assert encoder.lexicon.wubi[glyph] == pywubi.wubi("龘")[0]
    assert set(encoder.lexicon.chaizi[glyph]) == {"龍"}


def test_no_character_is_its_own_component(encoder):
    lexicon = encoder.lexicon
    assert not [character for character, parts in zip(lexicon.characters, lexicon.chaizi) if character in parts]
    assert lexicon.chaizi[lexicon.glyph_rows[ord("冰")]] == "冫水"


def test_words_are_jiebas(encoder):
    for document in DOCUMENTS[:20]:
        assert words(encoder, document) == jieba.lcut(document)
    assert list(map(len, words(encoder, "這家銀行的服務很好"))) == list(map(len, jieba.lcut("这家银行的服务很好")))


def test_user_words_and_readings_are_saved(bert_folder, tmp_path):
    user_words = write(tmp_path / "words.txt", "天气很好 100000 n\r\n\r\n", "gb18030")
    user_readings = write(tmp_path / "readings.txt", "行不行 háng bù háng\n单 SHAN4\n")
    StyleBertTokenizer.from_pretrained(bert_folder, words=user_words, readings=user_readings).save_pretrained(
        tmp_path / "t"
    )
    user_words.unlink()
    for encoder in (StyleBertTokenizer.from_pretrained(tmp_path / "t").encoder, TextEncoder.load(tmp_path / "t")):
        assert "天气很好" in words(encoder, "说天气很好")
        assert readings(encoder, "执行不行，单") == "zhi2 hang2 bu4 hang2 - shan4"


@pytest.mark.parametrize("line", ["银行 yin2", "银行 yin2 xyz2", "ab a1 b1"])
def test_bad_readings_name_their_line(encoder, tmp_path, line):
    with pytest.raises(InputError, match=r"readings\.txt:2"):
        encoder.customized(readings=write(tmp_path / "readings.txt", f"单 shan4\n{line}\n"))


def test_a_saved_lexicon_does_not_consult_the_packages(prepared, monkeypatch):
    monkeypatch.setattr("stylebert.text.encoder.package_lexicon", None)
    assert readings(TextEncoder.load(prepared), "银行") == "yin2 hang2"


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_pads_the_features(tokenizer, side):
    together = tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="np")
    padded = tokenizer.pad([tokenizer(text) for text in TEXTS], padding_side=side, return_tensors="np")
    for field in FIELDS:
        assert (together[field] == padded[field]).all()
        assert not (together[field] * (1 - together["attention_mask"])).any()


def test_pairs_truncation_and_overflow_read_the_whole_text(tokenizer, encoder):
    windows = tokenizer("音乐", "去银行吧", truncation="only_second", max_length=7, return_overflowing_tokens=True)
    spelt = [" ".join(encoder.lexicon.readings[row] or "-" for row in window) for window in windows["pinyin_ids"]]
    assert spelt == ["- yin1 yue4 - qu4 yin2 -", "- yin1 yue4 - hang2 ba5 -"]
    assert tokenizer([("音乐", "银行")])["pinyin_ids"] == [tokenizer("音乐", "银行")["pinyin_ids"]]
    assert (
        tokenizer(["去", "银", "行吧"], is_split_into_words=True)["pinyin_ids"] == tokenizer("去银行吧")["pinyin_ids"]
    )


def test_a_typed_mask_is_text_in_a_corpus(encoder):
    assert encoder.mask_id not in encoder.encode(["天[MASK]好"]).ids[TOKEN]
    assert encoder.encode(["天[MASK]好"], masks=True).ids[TOKEN, 1] == encoder.mask_id


def test_added_tokens_reach_the_array_encoder(bert_folder, tmp_path):
    tokenizer = StyleBertTokenizer.from_pretrained(bert_folder)
    tokenizer.add_tokens(["新冠"])
    tokenizer.save_pretrained(tmp_path)
    expected = tokenizer("a新冠好", add_special_tokens=False)["input_ids"]
    assert TextEncoder.load(tmp_path).encode(["a新冠好"]).ids[TOKEN].tolist() == expected
    assert len(expected) == 3


@pytest.mark.hub
def test_bert_vocabulary():
    ours, theirs = StyleBertTokenizer.from_pretrained(BERT), transformers.BertTokenizer.from_pretrained(BERT)
    assert ours(DOCUMENTS)["input_ids"] == theirs(DOCUMENTS)["input_ids"]
    assert ours.unk_token_id not in ours("“NBA”——‘好’……")["input_ids"]
    assert ours.tokenize("“NBA”") == ['"', "nba", '"']
