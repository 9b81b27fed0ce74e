"""`prepare`, the tokenizer and the masking loader.

python benchmarks/text.py --corpus TEXT
"""

import argparse
import itertools
import logging
import tempfile
from pathlib import Path

import jieba
import pypinyin
import transformers
from harness import BERT, rates, report

from stylebert import StyleBertConfig, StyleBertTokenizer, prepare
from stylebert.data.corpus import Corpus
from stylebert.data.documents import read_documents
from stylebert.data.examples import Examples
from stylebert.data.masking import Masker
from stylebert.data.similar_words import learn_similar_words
from stylebert.settings import MaskingSettings
from stylebert.tasks.masked_lm import MaskedBatches
from stylebert.text.encoder import TextEncoder
from stylebert.text.words import sentence_ends
from stylebert.training.batches import Steps


def pinyin(text: str) -> list[str]:
    return pypinyin.lazy_pinyin(
        text, pypinyin.Style.TONE3, errors=lambda run: [""] * len(run), neutral_tone_with_five=True
    )


def preparing(corpus: str, scratch: Path, documents: list[str], bert) -> None:
    """Ours does the whole job, from the file to the folder. The peer gets its texts in memory and keeps nothing."""
    folders = (scratch / str(number) for number in itertools.count())

    def in_a_row():
        for document in documents:
            pinyin(document), jieba.lcut(document)
        bert(documents, verbose=False)
        return sum(map(len, documents))

    contenders = {
        "prepare, BERT's vocabulary": lambda: prepare(corpus=corpus, out=next(folders), model=BERT)["characters"],
        "prepare, building a vocabulary": lambda: prepare(corpus=corpus, out=next(folders))["characters"],
        "pypinyin, jieba and the BERT tokenizer": in_a_row,
    }
    report("Preparing", "characters per CPU-second", rates(contenders, 2, warmup=0, cpu=True), list(contenders)[-1])


def tokenizing(documents: list[str], bert) -> None:
    ours = StyleBertTokenizer.from_pretrained(BERT)
    sentences = [text[start:end] for text in documents for start, end in itertools.pairwise([0, *sentence_ends(text)])]
    workloads = {
        "one sentence": sentences[:1000],
        "batches of 256 sentences": [sentences[start : start + 256] for start in range(0, 2048, 256)],
        "batches of 32 documents": [documents[start : start + 32] for start in range(0, 128, 32)],
    }
    for title, calls in workloads.items():

        def run_ours(calls=calls):
            return len([ours(call, verbose=False) for call in calls])

        def run_peer(calls=calls):
            return len(
                [(bert(c, verbose=False), pinyin(c) if isinstance(c, str) else [*map(pinyin, c)]) for c in calls]
            )

        contenders = {"StyleBertTokenizer": run_ours, "BERT tokenizer and pypinyin": run_peer}
        report(f"Tokenizing {title}", "calls/s", rates(contenders, 3), list(contenders)[-1])


def loading(folder: Path) -> None:
    encoder, corpus = TextEncoder.load(folder), Corpus.open(folder)
    similar = learn_similar_words(corpus)
    print("\nLoader, on one core (masked, packed tokens per CPU-second)")
    for (masking, pair_task), length in itertools.product(
        [("wwm", "none"), ("macbert", "none"), ("macbert", "sop")], [128, 512]
    ):
        examples = Examples(corpus, encoder, length, pair_task)
        masker = Masker(MaskingSettings(masking=masking), encoder, similar)
        steps = Steps(MaskedBatches(examples, masker, StyleBertConfig(), True), len(examples), 64, None, 0)
        name = f"{masking}, pair task {pair_task}, 64 x {length}"
        work = {name: lambda steps=steps: sum(steps[step][0].tallies["tokens"] for step in range(100))}
        print(f"  {name:<52}{rates(work, 3, cpu=True)[name]:>14,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    corpus = parser.parse_args().corpus
    jieba.setLogLevel(logging.ERROR)
    jieba.initialize()
    bert = transformers.BertTokenizer.from_pretrained(BERT)
    documents = list(itertools.islice(read_documents([corpus]), 1000))
    with tempfile.TemporaryDirectory() as scratch:
        preparing(corpus, Path(scratch), documents, bert)
        tokenizing(documents, bert)
        loading(Path(scratch, "0"))


if __name__ == "__main__":
    main()
