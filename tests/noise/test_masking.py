import gzip
from collections import Counter

import numpy as np
import pytest
from conftest import DOCUMENTS, write
from hypothesis import given
from hypothesis import strategies as st

from stylebert import InputError
from stylebert.corpus.examples import Examples
from stylebert.corpus.stored import FLAGS, Corpus
from stylebert.noise.masking import Masker
from stylebert.noise.similar_words import _leading_directions, learn_similar_words, read_similar_words
from stylebert.noise.typos import Typos
from stylebert.randomness import derive, shuffled
from stylebert.settings.shared import MaskingSettings
from stylebert.text.encoder import GLYPH, PINYIN, TOKEN, WORD_START


@pytest.fixture(scope="module")
def corpus(prepared):
    return Corpus.open(prepared)


def mask(corpus, encoder, repeats=100, length=128, similar=None, **options):
    examples = Examples(corpus, encoder, length)
    chosen = np.tile(np.arange(len(examples)), repeats)
    keys = derive(np.arange(len(chosen)))
    settings = MaskingSettings(**options)
    masker = Masker(
        settings, encoder, similar or (learn_similar_words(corpus) if settings.uses_similar_words else None)
    )
    rows = examples.rows(chosen, keys)
    return rows, masker(rows.tokens, rows.maskable, keys), masker


def spell(encoder, tokens):
    return "".join(encoder.tokens[token] for token in tokens)


@pytest.mark.parametrize("masking", ["char", "wwm", "macbert"])
def test_rates(corpus, encoder, masking):
    rows, masked, masker = mask(corpus, encoder, masking=masking)
    shown = masked.ids[TOKEN, masked.targets]
    assert len(masked.targets) / rows.maskable.sum() == pytest.approx(0.15, abs=0.003)
    assert (shown == masked.labels).mean() == pytest.approx(0.1, abs=0.01)
    assert (shown == encoder.mask_id).mean() == pytest.approx(0 if masking == "macbert" else 0.8, abs=0.01)
    assert rows.maskable.ravel()[masked.targets].all()
    rates = masker.realised_rates(masked.tallies)
    assert rates["random"] == pytest.approx(0.1, abs=0.01)
    assert ("no_similar" in rates) == (masking == "macbert")


@pytest.mark.parametrize(("masking", "whole"), [("char", False), ("wwm", True), ("macbert", True)])
def test_words_are_masked_whole(corpus, encoder, masking, whole):
    rows, masked, _ = mask(corpus, encoder, masking=masking)
    word = np.cumsum((rows.tokens[..., FLAGS] & WORD_START > 0) | ~np.roll(rows.maskable, 1, axis=1) | ~rows.maskable)
    hidden = np.bincount(word[masked.targets], minlength=word[-1] + 1)
    assert ((hidden == 0) | (hidden == np.bincount(word))).all() == whole


def test_ngram_lengths(encoder):
    corpus = Corpus.from_texts(["，" * 100_000], encoder)  # every token is a word
    _, masked, _ = mask(corpus, encoder, 10, 1000, masking="macbert", mask_rate=0.02, replace={"mask": 1})
    runs = Counter(map(len, np.split(masked.targets, np.flatnonzero(np.diff(masked.targets) > 1) + 1)))
    assert [runs[n] / runs.total() for n in (1, 2, 3, 4)] == pytest.approx([0.4, 0.3, 0.2, 0.1], abs=0.02)


@pytest.mark.parametrize("action", ["mask", "random", "similar", "sound", "shape"])
def test_no_channel_leaks_at_a_replaced_position(corpus, encoder, action):
    from pypinyin import Style, pinyin

    _, masked, _ = mask(corpus, encoder, 10, replace={action: 1})
    shown = masked.ids[:, masked.targets]
    assert (shown[TOKEN] != masked.labels).mean() > 0.8
    known = shown[:, shown[TOKEN] != encoder.unk_id]
    assert (known[GLYPH] == encoder.defaults[GLYPH, known[TOKEN]]).all()
    for token, reading in set(zip(known[TOKEN], known[PINYIN])):
        if reading != encoder.defaults[PINYIN, token]:  # only a similar word brings a reading of its own
            assert action == "similar"
            assert encoder.lexicon.readings[reading][:-1] in pinyin(encoder.tokens[token], Style.NORMAL, True)[0]


def test_a_neighbours_reading_does_not_hint_at_a_mask(encoder):
    _, masked, _ = mask(Corpus.from_texts(["银行"], encoder), encoder, 50, 8, masking="char", replace={"mask": 1})
    rows = masked.ids.reshape(3, 50, 8)
    beside_mask = rows[PINYIN, rows[TOKEN, :, 1] == encoder.mask_id, 2]
    assert {encoder.lexicon.readings[row] for row in beside_mask} - {""} == {"xing2"}


@pytest.mark.parametrize("masking", ["char", "wwm", "macbert"])
def test_every_row_has_a_target_and_depends_only_on_its_key(corpus, encoder, masking):
    rows, masked, masker = mask(corpus, encoder, 1, 8, masking=masking, mask_rate=0.01)
    assert set(masked.targets // 8) == set(range(len(rows.tokens)))
    alone = masker(rows.tokens[5:6], rows.maskable[5:6], derive(np.array([5])))
    assert (alone.ids == masked.ids[:, 40:48]).all()


@given(
    st.lists(st.integers(1, 40), min_size=2, max_size=12),
    st.integers(8, 30),
    st.sampled_from(["none", "sop"]),
    st.data(),
)
def test_every_token_is_in_exactly_one_example(encoder, lengths, length, pair_task, data):
    tokens = np.zeros((sum(lengths), 4), dtype=np.int32)
    tokens[:, TOKEN], tokens[:, FLAGS] = 10 + np.arange(len(tokens)), WORD_START
    start = data.draw(st.integers(0, len(tokens) - 1))
    end = data.draw(st.integers(start + 1, len(tokens)))
    bounds = np.cumsum([0, *lengths])
    examples = Examples(Corpus(tokens, bounds, start, end), encoder, length, pair_task)
    rows = examples.rows(np.arange(len(examples)), derive(np.arange(len(examples))))
    assert sorted(rows.tokens[rows.maskable, TOKEN]) == list(range(10 + start, 10 + end))
    assert rows.maskable.any(axis=1).all()
    for sequence in np.split(rows.tokens[..., TOKEN].ravel(), rows.lengths.cumsum()[:-1]):
        assert len(set(np.searchsorted(bounds, sequence[sequence >= 10] - 10, side="right"))) <= 1


@pytest.mark.parametrize("pair_task", ["nsp", "sop"])
def test_pair_labels_tell_the_truth(corpus, encoder, pair_task):
    examples = Examples(corpus, encoder, 64, pair_task)
    chosen = np.tile(np.arange(len(examples)), 20)
    rows = examples.rows(chosen, derive(np.arange(len(chosen))))
    documents = [spell(encoder, encoder.encode([document]).ids[TOKEN]) for document in DOCUMENTS]
    for tokens, label in zip(np.split(rows.tokens[..., TOKEN].ravel(), rows.lengths.cumsum()[:-1]), rows.pair_labels):
        first, second, *_ = [*spell(encoder, tokens[1:]).split("[SEP]"), ""]
        if label >= 0 and min(len(first), len(second)) > 5:
            assert any(first + second in document for document in documents) == (label == 0)
            assert any(first in d and second in d for d in documents) == (label == 0 or pair_task == "sop")
    assert rows.pair_labels[rows.pair_labels >= 0].mean() == pytest.approx(0.5, abs=0.05)


@given(st.integers(1, 3000), st.integers(0, 2**32))
def test_shuffling_is_a_permutation(size, seed):
    assert sorted(shuffled(np.arange(size), size, derive(seed))) == list(range(size))


def replacements(encoder, similar, word):
    ids = np.tile(encoder.encode([word]).ids, 50)
    picked, found = similar.pick(ids, np.full(50, len(word)), np.linspace(0, 0.99, 50))
    return {spell(encoder, similar.ids[TOKEN, similar.bounds[w] : similar.bounds[w + 1]]) for w in picked[found]}


def test_similar_words_are_learnt_from_context(encoder):
    cities, foods = ["北京", "上海", "广州", "南京", "武汉", "成都"], ["苹果", "面包", "鸡蛋", "米饭", "饺子", "蛋糕"]
    texts = [f"明天坐车去{city}出差。" for city in cities] + [f"孩子喜欢吃{food}了！" for food in foods]
    similar = learn_similar_words(Corpus.from_texts(texts * 5, encoder))
    assert replacements(encoder, similar, "北京") == set(cities[1:])


@pytest.mark.parametrize(
    "content",
    [
        "高兴 开心 好\n",
        "高兴，开心，好\r\n",
        "Ga01A01= 高兴 开心 好\nGa01A02# 高兴 难过\n",
        "# a\n00000001-a\tcmn:lemma\t高兴\n00000001-a\tcmn:lemma\t开+心\n",
        "3 2\n高兴 1 0.1\n开心 0.9 0.2\n难过 -1 0\n",
    ],
)
def test_users_similar_words(encoder, tmp_path, content):
    assert replacements(encoder, read_similar_words(write(tmp_path / "w.txt", content), encoder), "高兴") == {"开心"}


def test_binary_word_vectors(encoder, tmp_path):
    rows = b"".join(word.encode() + b" " + np.float32([1, 2]).tobytes() + b"\n" for word in ("高兴", "开心"))
    (path := tmp_path / "w.bin").write_bytes(b"2 2\n" + rows)
    assert replacements(encoder, read_similar_words(path, encoder), "高兴") == {"开心"}
    (packed := tmp_path / "w.bin.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert replacements(encoder, read_similar_words(packed, encoder), "高兴") == {"开心"}
    path.write_bytes(b"3 2\n" + rows)
    with pytest.raises(InputError, match="cut short"):
        read_similar_words(path, encoder)


def test_the_leading_directions_are_those_of_an_exact_svd():
    generator = np.random.default_rng(0)
    matrix = (generator.normal(size=(200, 60)) * 0.8 ** np.arange(60)) @ generator.normal(size=(60, 300))
    (left, strengths), (exact_left, exact, _) = _leading_directions(matrix, 8), np.linalg.svd(matrix)
    assert strengths == pytest.approx(exact[:8]) and abs((left * exact_left[:, :8]).sum(axis=0)) == pytest.approx(1)


def test_typos(encoder):
    from pypinyin import lazy_pinyin

    text = "请问晴天是什么心情，abc" * 200
    noisy = Typos(encoder, "sound", 0.3)(text, 1)
    changed = [(old, new) for old, new in zip(text, noisy, strict=True) if old != new and old != "么"]
    assert len(changed) / (8 * 200) == pytest.approx(0.3, abs=0.04)
    assert np.mean([lazy_pinyin(old) == lazy_pinyin(new) for old, new in changed if old != "什"]) > 0.95
    assert set(Typos(encoder, "shape", 0.99)("请" * 200, 1)) <= set("请青清情晴睛精静猜氰靖靛")
