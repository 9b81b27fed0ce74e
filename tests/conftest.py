import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import settings

from stylebert import StyleBertConfig, StyleBertTokenizer, finetune, prepare, pretrain
from stylebert.cli import main
from stylebert.files import resource
from stylebert.modeling.channels import CHANNELS
from stylebert.modeling.sub_encoders import SUB_ENCODERS
from stylebert.pretraining import OBJECTIVES
from stylebert.registry import LOADED_PLUGINS
from stylebert.tasks import TASKS
from stylebert.text.encoder import TextEncoder
from stylebert.training.optimizers import OPTIMIZERS

settings.register_profile("quick", max_examples=100, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

BERT = "google-bert/bert-base-chinese"
SAMPLE = resource("corpus.txt")
DOCUMENTS = SAMPLE.read_text(encoding="utf-8").strip().split("\n\n")
TEXTS = [
    "银行行长说：今天天气很好，我们去重庆。",
    "好",
    "數學 abc 123 龘𰻞",
    "她从小就喜欢音乐，六岁开始学习钢琴。" * 3,
]
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
COMMAND = [sys.executable, "-m", "stylebert"]


# These start first, so that neither of two workers is left with a long file at the end.
LONGEST_FILES = ("test_training.py", "test_released_formats.py", "test_project.py", "test_cli.py", "test_studies.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)
    for item in items:
        if "gpu" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """The sample, with a vocabulary that also covers the other samples."""
    folder = tmp_path_factory.mktemp("prepared")
    others = "".join(resource(name).read_text(encoding="utf-8") for name in ("reviews.csv", "relations.csv"))
    (folder / "all.txt").write_text(("".join(DOCUMENTS) + others + "".join(TEXTS[:2])) * 2, encoding="utf-8")
    prepare(corpus=folder / "all.txt", out=folder / "vocabulary")
    prepare(corpus=SAMPLE, out=folder / "corpus", model=folder / "vocabulary")
    return folder / "corpus"


@pytest.fixture(scope="session")
def encoder(prepared):
    return TextEncoder.load(prepared)


@pytest.fixture(scope="session")
def tokenizer(encoder):
    return StyleBertTokenizer.from_encoder(encoder)


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory, encoder):
    """A small random BERT, saved by transformers."""
    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=encoder.size, initializer_range=0.1, **SMALL)
    transformers.BertForPreTraining(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=encoder.vocabulary).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, prepared):
    folder = tmp_path_factory.mktemp("pretrained")
    pretrain(corpus=prepared, out=folder, size="tiny", steps=150, batch_size=8, max_length=64)
    return folder


@pytest.fixture(autouse=True)
def registries():
    """What a test registers is gone after it."""
    held = [CHANNELS, SUB_ENCODERS, TASKS, OBJECTIVES, OPTIMIZERS]
    before = list(map(dict, held))
    yield
    for registry, entries in zip(held, before):
        registry.clear()
        registry.update(entries)
    LOADED_PLUGINS.clear()


@pytest.fixture(scope="session")
def classifier(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviews")
    finetune("classify", model=pretrained, train=resource("reviews.csv"), out=folder, epochs=4)
    return folder


@pytest.fixture
def build(tokenizer):
    def build(model_class, **options):
        torch.manual_seed(0)
        quiet = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.1}
        config = StyleBertConfig(vocab_size=len(tokenizer), feature_size=16, **SMALL | quiet | options)
        return model_class(config, tokenizer)

    return build


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Gives its JSON lines or, with `fails`, its one-line error."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, run.stderr = capsys.readouterr()
        assert (status != 0) == fails, run.stderr
        return run.stderr.splitlines()[-1] if fails else [json.loads(line) for line in out.split("\n") if line]

    return run


def write(path, content, encoding="utf-8"):
    if not isinstance(content, str):
        content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
    path.write_bytes(content.encode(encoding))
    return path


def run_examples(page, retired=()):
    """Runs a page's `bash` and `python` blocks. One that starts with `# name.ext` is saved under that name instead.

    `sh` blocks need a cluster or your data, and `text` blocks are output.
    """
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page, re.M | re.S)
    assert blocks
    for language, code in blocks:
        if named := re.match(r"# (\w+\.\w+)\n", code):
            write(Path(named[1]), code)
        elif language == "python":
            exec(code, {})
        elif language == "bash":
            for line in code.splitlines():
                assert any(flag in line for flag in retired) or main(shlex.split(line)[1:]) == 0, line


def run_command(*arguments, **options):
    return subprocess.run([*map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
