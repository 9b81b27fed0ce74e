"""`prepare`, the tokenizer, and how soon a command answers."""

import itertools
import logging
import subprocess
import sys
import tempfile
from functools import partial

from harness import BERT, compare

import stylebert

SENTENCE = "银行行长说，今天天气很好。"


def documents_of(corpus: str, count: int) -> list[str]:
    from stylebert.readers.documents import read_documents

    return list(itertools.islice(read_documents([corpus]), count))


def sentences_of(corpus: str, count: int) -> list[str]:
    from stylebert.text.words import sentence_ends

    spans = (
        (text, span) for text in documents_of(corpus, count) for span in itertools.pairwise([0, *sentence_ends(text)])
    )
    return list(itertools.islice(filter(str.strip, (text[slice(*span)] for text, span in spans)), count))


def peer_tokenizer():
    import pypinyin
    import transformers

    bert = transformers.BertTokenizer.from_pretrained(BERT)
    options = {"errors": lambda run: [""] * len(run), "neutral_tone_with_five": True}
    pinyin = partial(pypinyin.lazy_pinyin, style=pypinyin.Style.TONE3, **options)
    return lambda texts, **_: (bert(texts, verbose=False), [*map(pinyin, [texts] if isinstance(texts, str) else texts)])


def our_tokenizer():
    return stylebert.StyleBertTokenizer.from_pretrained(BERT)


def peer_preparing(corpus: str):
    """It gets a part of the texts, in memory, and keeps nothing."""
    import jieba

    jieba.setLogLevel(logging.ERROR)
    jieba.initialize()
    tokenize, documents = peer_tokenizer(), documents_of(corpus, 400)

    def work():
        tokenize(documents), [*map(jieba.lcut, documents)]
        return sum(map(len, documents))

    return work


def our_preparing(corpus: str, model: str | None):
    """The whole job, from the file to the folder."""

    def work():
        with tempfile.TemporaryDirectory() as out:
            return stylebert.prepare(corpus=corpus, out=out, model=model, workers=1)["characters"]

    return work


def tokenizing(make_tokenizer, calls: list):
    tokenize = make_tokenizer()
    tokenize(SENTENCE)
    return lambda: sum(bool(tokenize(call, verbose=False)) for call in calls)


def measure_text(options) -> None:
    contenders = {
        "pypinyin, jieba and the BERT tokenizer": partial(peer_preparing, options.corpus),
        "StyleBERT": partial(our_preparing, options.corpus, BERT),
        "StyleBERT, also building a vocabulary": partial(our_preparing, options.corpus, None),
    }
    compare("`prepare`", "characters per CPU-second", contenders, options.scale, cpu=True, light=True)
    documents, sentences = documents_of(options.corpus, 128), sentences_of(options.corpus, 2048)
    workloads = {
        "one sentence": sentences[:1000],
        "256 sentences": [sentences[start : start + 256] for start in range(0, len(sentences), 256)],
        "32 articles": [documents[start : start + 32] for start in range(0, len(documents), 32)],
    }
    for title, calls in workloads.items():
        contenders = {
            "BERT tokenizer and pypinyin": partial(tokenizing, peer_tokenizer, calls),
            "StyleBERT": partial(tokenizing, our_tokenizer, calls),
        }
        compare(f"Tokenizer, {title}", "calls/s", contenders, 3)


def command(*arguments: str):
    def work():
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return 1

    work()
    return work


def measure_commands(options) -> None:
    contenders = {
        "Importing transformers' BERT tokenizer": partial(command, "-c", "from transformers import BertTokenizer"),
        "`stylebert inspect`, one sentence": partial(command, "-m", "stylebert", "inspect", SENTENCE),
        "`stylebert --help`": partial(command, "-m", "stylebert", "--help"),
    }
    compare("A whole command", "runs/s", contenders, 3, light=True)
