"""The manual's examples run, and the package keeps its shape."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from stylebert.cli import main
from stylebert.modeling.channels import CHANNELS
from stylebert.modeling.sub_encoders import SUB_ENCODERS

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
    "finetuning",
    "pretraining",
    "studies",
    "cli",
]
# Later pages use the models that earlier ones train.
PAGES = ["text", "pretraining", "finetuning", "typos", "python", "studies", "architecture"]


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


@pytest.mark.slow
def test_the_manuals_examples_run(tmp_path, monkeypatch):
    """`bash` and `python` blocks run; `sh` blocks need a cluster or your data."""
    (tmp_path / "resources").symlink_to(ROOT / "resources")
    monkeypatch.chdir(tmp_path)
    for page in PAGES:
        blocks = re.findall(
            r"^```(\w*)\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8"), re.M | re.S
        )
        assert blocks, page
        for language, code in blocks:
            if language == "yaml":
                Path(code.split()[1]).write_text(code, encoding="utf-8")
            elif language == "python":
                exec(code, {})
            elif language == "bash":
                for line in code.splitlines():
                    assert main(shlex.split(line)[1:]) == 0, line
    del CHANNELS["radical"], SUB_ENCODERS["bag"]
