import math
from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from conftest import DOCUMENTS
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.testing import assert_close

from stylebert import InputError, Predictor, StyleBertModel, export, finetune, pretrain
from stylebert.corpus.stored import Corpus
from stylebert.files import resource
from stylebert.modeling.packing import pack
from stylebert.modeling.speller import LOG_STEP, REACH, Speller
from stylebert.noise import speller_tables as spelling
from stylebert.noise.confusions import Confusions
from stylebert.noise.speller_tables import count_speller
from stylebert.noise.typos import Typos

MISTYPED = ["银行行长说：今天天器很好，我们去重庆。", "市", "她从小就喜欢因乐 abc 龘"]
TABLES = "bert.embeddings.speller."


@pytest.fixture(scope="module")
def corpus(prepared):
    return Corpus.open(prepared)


@pytest.fixture(scope="module")
def speller(corpus, encoder):
    return count_speller(corpus, encoder)


@pytest.fixture(scope="module")
def spelling_model(pretrained, prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("speller")
    pretrain(init=pretrained, corpus=prepared, out=folder, speller=True, steps=2, max_length=32)
    return folder


def packed_texts(texts, encoder):
    encoded = encoder.encode(texts)
    return pack(encoded.ids, np.zeros_like(encoded.flags), np.diff(encoded.bounds))


@given(st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=6), min_size=1, max_size=3), st.integers(0, 99))
def test_the_chances_equal_a_sum_over_every_spelling_within_reach(sequences, seed):
    speller, generator = Speller(6, 3, 4), torch.Generator().manual_seed(seed)
    speller.priors.random_(-30, 30, generator=generator)
    speller.ranks.random_(0, 4, generator=generator)
    speller.affinities[1:, 1:].random_(-30, 30, generator=generator)
    priors, ranks, affinities = speller.priors.tolist(), speller.ranks.tolist(), speller.affinities.tolist()
    expected = []
    for tokens in sequences:
        for place in range(len(tokens)):
            first, chances = max(place - REACH, 0), torch.zeros(3)
            near = tokens[first : place + REACH + 1]
            for choice in product(range(3), repeat=len(near)):
                steps = sum(priors[token][pick] for token, pick in zip(near, choice))
                steps += sum(affinities[a][b] for a, b in pairwise(ranks[t][pick] for t, pick in zip(near, choice)))
                chances[choice[place - first]] += math.exp(steps * LOG_STEP)
            expected.append(chances / chances.sum())
    ids = np.tile(np.concatenate(sequences), (3, 1))
    _, chances = speller(pack(ids, np.zeros_like(ids[0]), np.array([len(tokens) for tokens in sequences])))
    assert_close(chances, torch.stack(expected))


def test_the_candidates_odds_are_expected_typos_against_right_uses(speller, corpus, encoder):
    counts, seen, typos = Counter(corpus.tokens[:, 0].tolist()), encoder.vocabulary["市"], Counter()
    for kind, rate in spelling.TYPO_RATES.items():
        for meant, alike, chance in zip(*Confusions(encoder).chances(kind)):
            if alike == seen:
                typos[meant] += (counts[meant] + 1) * rate * chance
    expected = {meant: math.log(count / (0.9 * (counts[seen] + 1))) for meant, count in typos.items()}
    row = zip(speller.offsets[seen].tolist(), speller.priors[seen].tolist())
    stored = {seen + offset: steps * LOG_STEP for offset, steps in row if offset}
    assert stored == pytest.approx({meant: expected[meant] for meant in stored}, abs=LOG_STEP / 2)
    likeliest = sorted(expected.values(), reverse=True)[: spelling.CANDIDATES - 1]
    assert len(expected) > len(stored) and list(stored.values()) == pytest.approx(likeliest, abs=LOG_STEP / 2)


def test_the_affinities_are_kneser_ney_over_unigram_chances(speller, corpus):
    pairs = Counter(pairwise(corpus.tokens[:, 0].tolist()))
    common = [token for token, _ in Counter(corpus.tokens[:, 0].tolist()).most_common(12)]
    for first, second in product(common, repeat=2):
        after, before = (
            [n for pair, n in pairs.items() if pair[side] == token] for side, token in enumerate((first, second))
        )
        spare = spelling.DISCOUNT * len(after) * len(before) / len(pairs)
        chance = (max(pairs[first, second] - spelling.DISCOUNT, 0) + spare) / sum(after)
        ratio = spelling.UNRELATED_SHARE + (1 - spelling.UNRELATED_SHARE) * chance / (sum(before) / pairs.total())
        stored = speller.affinities[int(speller.ranks[first, 0]), int(speller.ranks[second, 0])] * LOG_STEP
        assert stored == pytest.approx(math.log(ratio), abs=LOG_STEP / 2)


def test_a_large_corpus_is_sampled_from_end_to_end_and_rare_tokens_get_no_rank(encoder, monkeypatch):
    for name, value in {"CHUNK": 10, "MAX_CHUNKS": 3, "RANKS": 4}.items():
        monkeypatch.setattr(spelling, name, value)
    text = "天" * 10 + "气" * 10 + "很" * 10 + "好" * 10 + "我" * 9 + "们" + "去" * 10
    ranks = count_speller(Corpus.from_texts([text], encoder), encoder).ranks[:, 0]
    assert {encoder.tokens[token] for token in ranks.nonzero()} == set("天很我")


def test_most_typos_in_familiar_text_are_undone_and_clean_text_is_kept(speller, encoder):
    typos, clean = Typos(encoder, "sound", 0.3), packed_texts(DOCUMENTS, encoder)
    noisy = packed_texts([typos(text, 0) for text in DOCUMENTS], encoder)

    def errors(packed):
        candidates, chances = speller(packed)
        return (candidates.gather(1, chances.argmax(dim=1, keepdim=True))[:, 0] != clean.ids[0]).sum()

    made = (noisy.ids[0] != clean.ids[0]).sum()
    assert made > 100 and errors(noisy) < made / 2 and errors(clean) < 5


def test_the_correction_gives_the_expected_embedding_and_its_gradient(speller, encoder):
    table, packed = torch.randn(encoder.size, 8, requires_grad=True), packed_texts(MISTYPED, encoder)
    candidates, chances = speller(packed)
    fast, plain = (
        table[packed.ids[0]] + speller.correction(packed, table),
        (chances[..., None] * table[candidates]).sum(1),
    )
    assert not fast.allclose(table[packed.ids[0]], atol=0.01)
    assert_close(fast, plain)
    assert_close(*(torch.autograd.grad(result.square().sum(), table) for result in (fast, plain)))


@pytest.mark.slow
def test_the_correction_compiles_whole(speller, encoder):
    inputs = packed_texts(MISTYPED, encoder), torch.randn(encoder.size, 8, requires_grad=True)
    compiled = torch.compile(speller.correction, backend="aot_eager", fullgraph=True)
    assert_close(compiled(*inputs), speller.correction(*inputs))


@torch.no_grad()
def test_a_texts_states_do_not_depend_on_its_batch_or_on_hidden_tokens(spelling_model, tokenizer):
    model = StyleBertModel.from_pretrained(spelling_model)
    batch = tokenizer(MISTYPED, padding=True, add_special_tokens=False, return_tensors="pt")
    batch["input_ids"][batch["attention_mask"] == 0] = tokenizer.convert_tokens_to_ids("场")
    for attentions in (False, True):  # the second leaves the padding in
        for text, states in zip(MISTYPED, model(**batch, output_attentions=attentions).last_hidden_state):
            alone = model(**tokenizer(text, add_special_tokens=False, return_tensors="pt")).last_hidden_state[0]
            assert_close(states[: len(alone)], alone, atol=1e-4, rtol=0)


@torch.no_grad()
def test_tokens_added_later_are_read_as_themselves(spelling_model, encoder, tmp_path):
    model = StyleBertModel.from_pretrained(spelling_model)
    model.resize_token_embeddings(encoder.size + 3, mean_resizing=False)
    model.save_pretrained(tmp_path)
    embeddings = StyleBertModel.from_pretrained(tmp_path).embeddings
    ids = np.tile(encoder.size + np.arange(3), (3, 1))
    correction = embeddings.speller.correction(pack(ids, 0 * ids[0], np.array([3])), embeddings.word_embeddings.weight)
    assert correction.abs().max() < 1e-5


def test_the_speller_goes_through_fine_tuning_and_export(spelling_model, speller, tmp_path):
    tuned, exported = tmp_path / "tuned", tmp_path / "exported"
    finetune("classify", model=spelling_model, train=resource("reviews.csv"), out=tuned, steps=2, typos=0.3)
    before, after = (load_file(folder / "model.safetensors") for folder in (spelling_model, tuned))
    assert all(
        before[TABLES + name].any() and before[TABLES + name].equal(after[TABLES + name])
        for name in speller.state_dict()
    )
    export(model=tuned, out=exported)
    for texts in (MISTYPED, MISTYPED[1:2]):
        scores = [
            [row["probability"] for row in Predictor(folder, precision="fp32")(texts)] for folder in (tuned, exported)
        ]
        assert scores[1] == pytest.approx(scores[0], abs=2e-4)


@pytest.mark.parametrize("choice", [None, False])
def test_further_pretraining_keeps_the_speller_unless_told(spelling_model, prepared, tmp_path, choice):
    pretrain(init=spelling_model, corpus=prepared, out=tmp_path, speller=choice, steps=1, max_length=32)
    assert (StyleBertModel.from_pretrained(tmp_path).embeddings.speller is None) == (choice is False)


def test_a_speller_needs_the_char_channel(prepared, tmp_path):
    with pytest.raises(InputError, match="Add char"):
        pretrain(corpus=prepared, out=tmp_path, size="tiny", speller=True, channels="pinyin")
