"""The manual's examples run, and the package keeps its shape."""

import ast
import configparser
import importlib.metadata
import inspect
import pydoc
import re
import sys
from pathlib import Path

import pytest
from conftest import COMMAND, run_command, run_examples
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import stylebert

ROOT = Path(__file__).parent.parent
LAYERS = [
    "text",
    "modeling",
    "readers",
    "corpus",
    "noise",
    "training",
    "tasks",
    "inference",
    "correction",
    "finetuning",
    "pretraining",
    "studies",
    "cli",
]
# Later pages use the models that earlier ones train.
PAGES = ["text", "pretraining", "finetuning", "typos", "correction", "python", "studies", "channels", "extending"]


def test_imports_point_one_way():
    def rank(name):
        return LAYERS.index(name) if name in LAYERS else -1

    for path in (ROOT / "stylebert").rglob("*.py"):
        imports = [node.module for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        used = [rank(module.split(".")[1]) for module in imports if module.startswith("stylebert.")]
        assert path.name == "__main__.py" or max(used, default=-1) <= rank(path.parent.name), path


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("resources/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.+)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)


def test_the_stub_matches_the_settings():
    written = run_command(sys.executable, ROOT / "tools" / "write_stub.py", cwd=ROOT)
    assert written.stdout == (ROOT / "stylebert" / "__init__.pyi").read_text(encoding="utf-8"), "run `make stub`"


def test_help_shows_each_option_with_its_type():
    assert {"pretrain", "finetune", "Predictor", "embed", "StyleBertModel"} <= set(dir(stylebert))
    shown = pydoc.render_doc(stylebert.finetune, renderer=pydoc.plaintext)
    assert "dev_share: float = 0.1" in shown and "overlap: tokens shared by two windows" in shown
    assert "top_k" in inspect.signature(stylebert.Predictor).parameters


def test_every_imported_package_is_declared():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    required = setup["options"]["install_requires"] + setup["options.extras_require"]["onnx"]
    declared = {canonicalize_name(Requirement(line).name) for line in required.split()}
    nodes = [node for path in (ROOT / "stylebert").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    providers = importlib.metadata.packages_distributions()
    for package in {module.split(".")[0] for module in modules} - {"stylebert", *sys.stdlib_module_names}:
        assert declared & set(map(canonicalize_name, providers[package])), package


@pytest.mark.slow
def test_the_manuals_examples_run(tmp_path, monkeypatch):
    (tmp_path / "resources").symlink_to(ROOT / "resources")
    monkeypatch.chdir(tmp_path)
    for page in PAGES:
        run_examples((ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8"))

    # The parts that the manual adds have learnt something, and work in fresh processes under torchrun.
    good, bad = stylebert.Predictor("runs/rating")(["老师讲得明白，收获很大。", "印刷模糊，还缺了好几页。"])
    assert good["rating"] > bad["rating"] + 2
    command = "pretrain --corpus resources/corpus.txt --size tiny --steps 3 --device cpu --out runs/two"
    command += " --plugin bag.py --objective bag --plugin radical.py --channels char,radical --sub-encoder sum"
    command += " --plugin sgd.py --optimizer sgd"
    launch = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, "--local-addr", "127.0.0.1"]
    finished = run_command(sys.executable, *launch, "-m", "stylebert", *command.split())
    assert finished.returncode == 0 and "World size 2" in finished.stderr, finished.stderr
    assert not [path for path in Path("runs/two").glob("*.*") if b"bag.py" in path.read_bytes()]
    refused = run_command(*COMMAND, "predict", "--model", "runs/two", "好[MASK]")
    assert refused.returncode == 2 and "--plugin" in refused.stderr
