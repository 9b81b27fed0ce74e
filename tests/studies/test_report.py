import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import run_command, write

from stylebert.inference.jackknife import GROUPS, mean_score
from stylebert.studies.report import write_reports
from stylebert.studies.statistics import summarize
from stylebert.studies.study import Study

AWKWARD = r"_[x] 100% \input{a} <i>$^~#&"
MEANS = {"control": (0.5, 3.0), AWKWARD: (0.9, 3.5), "same": (0.5, 2.0)}  # accuracy, loss
CONDITIONS = ["", *(f"{rate}% sound typos" for rate in range(1, 6))]


def run(variant, seed, random):
    def score(mean, **about):
        return mean_score(random.normal(mean, 0.1, GROUPS), np.arange(GROUPS)) | {"data": ""} | about

    accuracy, loss = MEANS[variant]
    about = {"task": "t", "metric": "accuracy", "on_dev": False}
    scores = {f"t {condition}": score(accuracy, condition=condition, **about) for condition in CONDITIONS}
    return {
        "variant": variant,
        "seed": seed,
        "scores": scores | {name: score(loss, metric=name) for name in ("loss", "loss_rare")},
        "evaluations": [{"tokens": step, "seconds": step / 9, "loss": loss + 1 / step} for step in range(1, 3 + seed)],
        "failures": [{"task": "t", "failure": "it finds no entity. Try again."}] * (variant == "same"),
    } | {"parameters": 5, "tokens": 7, "tokens_per_second": 9, "tuning": []}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    study = Study.resolve(base={}, variants=dict.fromkeys(MEANS), seeds=[0, 1, 2, 3])
    summary = summarize(study, "tokens", [run(name, seed, random) for seed in range(3) for name in MEANS])
    write_reports(folder, json.loads(json.dumps(summary)))
    return folder


def test_each_figure_is_a_pdf_and_an_svg_whose_names_are_text(out):
    for name in ("scores", "downstream", "loss-by-tokens", "loss-by-time", "frequency"):
        pdf = (out / "figures" / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
        assert AWKWARD in "".join(ElementTree.parse(out / "figures" / f"{name}.svg").getroot().itertext())


def test_the_page_gives_verdicts_and_warnings_and_no_table_is_wide(out):
    page = (out / "report.html").read_text()
    rows = [re.sub("<[^>]+>", " ", row).split() for row in re.findall("<tr>.*?</tr>", page)]
    verdicts = [(row[-1], "same" in row) for row in rows if row[-1] in ("better", "worse", "inconclusive")]
    assert verdicts[:2] == [("better", False), ("inconclusive", True)]
    assert verdicts[-2:] == [("worse", False), ("better", True)]  # a lower loss is the better
    assert "3 of its 4 seeds" in page and "same failed to learn t in 3 run(s)" in page
    assert "<i>" not in page and max(row.count("<td") for row in re.findall("<tr>.*?</tr>", page)) == 5


def test_latex_marks_the_highest_score_and_the_lowest_loss(out):
    bold = re.findall(r"\\textbf\{([\d.]+)\}", (out / "table.tex").read_text())
    assert list(map(float, bold)) == pytest.approx([90] * 6 + [2] * 2, rel=0.05)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX with booktabs")
def test_the_latex_compiles(out):
    body = r"\input{table}\par\input{differences}"
    write(out / "paper.tex", r"\documentclass{article}\usepackage{booktabs}\begin{document}" + body + r"\end{document}")
    compiled = run_command("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper", cwd=out)
    assert compiled.returncode == 0, compiled.stdout
