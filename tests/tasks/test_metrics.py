import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score as entity_f1
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from stylebert.readers.entities import entities_of_tags
from stylebert.tasks.base import Record
from stylebert.tasks.classify import Classify
from stylebert.tasks.metrics import answer_scores
from stylebert.tasks.ner import Ner, best_valid_tags
from stylebert.tasks.relation import Relation

pytestmark = pytest.mark.filterwarnings("ignore")


def pairs_of(values):
    return st.lists(st.tuples(values, values), min_size=1, max_size=30).map(lambda rows: tuple(zip(*rows)))


def score(task, gold, predictions):
    return task.score([Record("", (str(row),), label) for row, label in enumerate(gold)], predictions)


@given(pairs_of(st.sampled_from(["NA", "a", "b", "c"])))
def test_labels(pairs):
    gold, predicted = pairs
    predictions = [{"label": label} for label in predicted]
    plain = score(Classify(Classify.Settings(multi_label=False)), gold, predictions)
    assert plain["accuracy"] == pytest.approx(accuracy_score(gold, predicted))
    assert plain["f1"] == pytest.approx(f1_score(gold, predicted, labels=sorted({*gold}), average="macro"))
    scores = score(Relation(Relation.Settings(no_relation="NA")), gold, predictions)
    assert scores["weighted_f1_all_labels"] == pytest.approx(f1_score(gold, predicted, average="weighted"))
    if positive := sorted({*gold, *predicted} - {"NA"}):
        for average in ("micro", "weighted"):
            assert scores[f"{average}_f1"] == pytest.approx(f1_score(gold, predicted, labels=positive, average=average))
    if present := sorted({*gold} - {"NA"}):
        assert scores["macro_f1"] == pytest.approx(f1_score(gold, predicted, labels=present, average="macro"))


@given(pairs_of(st.lists(st.sampled_from("abc"), unique=True)))
def test_several_labels(pairs):
    scores = score(Classify(Classify.Settings(multi_label=True)), pairs[0], [{"labels": labels} for labels in pairs[1]])
    gold, predicted = map(MultiLabelBinarizer(classes=list("abc")).fit_transform, pairs)
    assert scores["accuracy"] == pytest.approx(accuracy_score(gold, predicted))
    assert scores["f1"] == pytest.approx(f1_score(gold, predicted, average="micro"))


@given(pairs_of(st.sampled_from(["O", "B-P", "I-P", "E-P", "S-P", "B-L", "I-L"])))
def test_entities(pairs):
    gold, predicted = map(entities_of_tags, pairs)
    found = {"entities": [dict(zip(("start", "end", "label"), entity)) for entity in predicted]}
    assert score(Ner(Ner.Settings()), [gold], [found])["f1"] == pytest.approx(
        entity_f1([list(pairs[0])], [list(pairs[1])])
    )


@given(st.integers(1, 4), st.integers(0, 1000))
def test_viterbi_finds_the_best_valid_tags(length, seed):
    scores = np.random.default_rng(seed).normal(size=(length, 5))
    paths = itertools.product(range(5), repeat=length)
    valid = [p for p in paths if all(tag not in (2, 4) or before in (tag - 1, tag) for before, tag in zip((0, *p), p))]
    assert tuple(best_valid_tags(scores)) == max(valid, key=lambda path: scores[range(length), path].sum())


@given(*[st.text("甲乙丙", min_size=1, max_size=8)] * 2)
def test_answer_f1_is_by_the_longest_common_substring(guess, gold):
    common = max(end - start for start in range(9) for end in range(start, len(guess) + 1) if guess[start:end] in gold)
    assert answer_scores(guess, [gold]) == pytest.approx((float(guess == gold), 2 * common / (len(guess) + len(gold))))


def test_answers_ignore_case_and_marks_and_count_latin_by_word():
    assert answer_scores("《Big Ben》。", ["别的", "big ben"]) == (1, 1)
    assert answer_scores("2019年", ["2019年3月"]) == pytest.approx((0, 2 / 3))
    assert answer_scores("", []) == (1, 1)
