"""A study's results as JSON, CSV, Markdown, LaTeX, figures and one HTML page."""

import base64
import csv
import html
import io
from collections import Counter
from pathlib import Path

from stylebert.files import as_spreadsheet_text, write_atomically, write_json
from stylebert.inference.held_out import FREQUENCY_BANDS
from stylebert.studies.figures import Figure, draw_figures
from stylebert.studies.markup import html_table, latex, markdown, markdown_text
from stylebert.studies.measures import Measure, measures
from stylebert.studies.statistics import POWER, Summary
from stylebert.studies.tables import cost_table, difference_tables, score_tables, tuning_tables

RESULTS_FILE = "results.json"
_EQUAL = {
    "tokens": "Variants were pretrained on equal tokens: {tokens:,} a run.",
    "steps": "Variants were pretrained for equal steps, though not on the same tokens.",
    "time": "Variants were pretrained for equal time, so the quicker ones saw more tokens.",
}
_FIGURES = {
    "scores": "Each seed's score, and their mean.",
    "downstream": "Differences from the control on the tasks, with 95% intervals.",
    "loss-by-tokens": "Held-out loss against tokens: the mean over seeds, and their range.",
    "loss-by-time": "Held-out loss against time. Runs that shared a device slowed each other down.",
    "frequency": "Differences in loss, by a character's occurrences in a million training tokens: "
    + ", ".join(f"{band} from {low:,}" for band, (low, _) in FREQUENCY_BANDS.items())
    + ".",
}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 1em 0 }
th, td { padding: .25em .8em; overflow-wrap: anywhere }
th { background: #f3f3f3; font-weight: 600 }
tbody { border-top: 2px solid #444; border-bottom: 2px solid #444 }
.text { text-align: left }
.group { text-align: center; border-bottom: 1px solid #bbb }
.figure { text-align: right }
td.figure { white-space: nowrap }
small, figcaption { color: #555 }
figure { margin: 1.5em 0 }
img { width: 100%; max-width: 54em }
.note { border-left: 4px solid #e69f00; padding-left: .8em; overflow-wrap: anywhere }
"""


def write_reports(out: Path, summary: Summary) -> None:
    """Needs nothing but `summary`, which results.json holds."""
    write_json(out / RESULTS_FILE, summary)
    shown = measures(summary)
    scores, differences = score_tables(summary, shown), difference_tables(shown)
    paragraphs = map(markdown_text, [_about_scores(summary), _about_differences(summary), *notes(summary)])
    tables = map(markdown, [*scores, *differences, *tuning_tables(summary), cost_table(summary)])
    write_atomically(out / "results.csv", _csv(summary))
    write_atomically(out / "table.md", "\n".join([*(f"{text}\n" for text in paragraphs), *tables]))
    write_atomically(out / "table.tex", latex(scores))
    write_atomically(out / "differences.tex", latex(differences))
    figures = draw_figures(summary, shown)
    (out / "figures").mkdir(exist_ok=True)
    for name in _FIGURES:
        for kind in Figure._fields:
            path = out / "figures" / f"{name}.{kind}"
            write_atomically(path, getattr(figures[name], kind)) if name in figures else path.unlink(missing_ok=True)
    write_atomically(out / "report.html", _page(summary, shown, figures))


def _about_scores(summary: Summary) -> str:
    budget = _EQUAL[summary["equal"]].format(**summary) if summary["tokens"] is not None else ""
    return f"Mean ± standard deviation over {len(summary['seeds'])} seed(s), with the best in bold. {budget}".strip()


def _about_differences(summary: Summary) -> str:
    return (
        f"Δ is the difference from the control, {summary['control']}. Its 95% interval covers both the seeds and the "
        "test rows. An interval that includes 0 is inconclusive: it does not show that there is no effect. "
        f"“Detectable” is how large an effect the study could have seen, with a chance of {POWER:.0%}. "
        "The intervals are not corrected for the number of comparisons."
    )


def notes(summary: Summary) -> list[str]:
    """What a reader must know before trusting the figures."""
    found, runs, done, planned = [], summary["runs"], len(summary["seeds"]), len(summary["planned_seeds"])
    if done < planned:
        found.append(f"The study is unfinished: this report has {done} of its {planned} seeds.")
    if done == 1:
        found.append("One seed gives no interval, so no difference here is known to be more than luck.")
    failures = [(run["variant"], entry["task"], entry["failure"]) for run in runs for entry in run["failures"]]
    reasons = {(variant, task): reason for variant, task, reason in reversed(failures)}
    for (variant, task), count in Counter((variant, task) for variant, task, _ in failures).items():
        reason = reasons[variant, task].split(". ")[0]
        found.append(f"{variant} failed to learn {task} in {count} run(s), whose scores are included: {reason}.")
    if on_dev := {score["task"]: None for run in runs for score in run["scores"].values() if score.get("on_dev")}:
        found.append(
            f"Scores on {', '.join(on_dev)} are a little high: the same dev rows chose the epoch and any tuned "
            "settings. Give the task `test` or `folds`."
        )
    if any(tuned["task"] is None for run in runs for tuned in run["tuning"]):
        found.append("The held-out loss is a little low, as the same text chose the tuned pretraining settings.")
    for row in (row for row in summary["rows"] if row["variant"] != summary["control"]):
        lacking = [name for name, result in row["metrics"].items() if result["difference"] is None]
        if lacking := [name for name in lacking if not name.startswith("loss_")]:
            found.append(
                f"{row['variant']} has no difference in {'; '.join(lacking)}: the control was not scored on the same "
                "rows, or in the same vocabulary."
            )
    return found


def _csv(summary: Summary) -> str:
    content = io.StringIO("\ufeff")
    content.seek(1)  # after the mark by which Excel knows UTF-8
    columns = ["variant", "metric", "mean", "spread", "difference", "low", "high", "parameters", "tokens_per_second"]
    writer = csv.DictWriter(content, [*columns, "detectable"], extrasaction="ignore")
    writer.writeheader()
    for row in summary["rows"]:
        for name, result in row["metrics"].items():
            names = {"variant": as_spreadsheet_text(row["variant"]), "metric": as_spreadsheet_text(name)}
            writer.writerow(row | result | names)
    return content.getvalue()


def _page(summary: Summary, shown: list[Measure], figures: dict[str, Figure]) -> str:
    def figure(name: str) -> str:
        if name not in figures:
            return ""
        image, caption = base64.b64encode(figures[name].svg).decode(), html.escape(_FIGURES[name])
        links = ", ".join(f'<a href="figures/{name}.{kind}">{kind.upper()}</a>' for kind in Figure._fields)
        picture = f'<img alt="{caption}" src="data:image/svg+xml;base64,{image}">'
        return f"<figure>{picture}<figcaption>{caption} {links}</figcaption></figure>"

    def results(own: list[Measure], *pictures: str) -> str:
        tables = html_table(score_tables(summary, own)) + html_table(difference_tables(own))
        return tables and tables + "".join(map(figure, pictures))

    tuning = html_table(tuning_tables(summary))
    sections = {
        "Tasks": results([m for m in shown if m.task is not None], "downstream", "scores"),
        "Pretraining": results([m for m in shown if m.task is None], "loss-by-tokens", "loss-by-time", "frequency"),
        "Tuning": tuning and f"<p>Tried with seed {summary['seeds'][0]}. All seeds use the choice in bold.</p>{tuning}",
        "Cost": html_table([cost_table(summary)]),
    }
    title = html.escape(summary["title"])
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
<p>{html.escape(_about_scores(summary))}</p><p>{html.escape(_about_differences(summary))}</p>
{"".join(f'<p class="note">{html.escape(note)}</p>' for note in notes(summary))}
{"".join(f"<h2>{name}</h2>{body}" for name, body in sections.items() if body)}
</html>
"""
