"""Running a study."""

import time
from pathlib import Path
from typing import Any

import torch
import xxhash

from stylebert.console import log
from stylebert.corpus.prepare import prepare_corpus
from stylebert.corpus.stored import is_one_prepared
from stylebert.errors import InputError
from stylebert.files import read_stored_json, write_json
from stylebert.folders import RUN_FILE, claim, json_keys, keep_unpublished
from stylebert.pretraining.data import corpora_of
from stylebert.pretraining.start import describe_model
from stylebert.settings.commands import AblateSettings
from stylebert.settings.signatures import takes
from stylebert.settings.training import BUDGETS, PretrainSettings, defaults_in_format_1
from stylebert.studies.estimate import estimate
from stylebert.studies.plan import Downstream, Plan, blaming, plan_study
from stylebert.studies.report import RESULTS_FILE, notes, write_reports
from stylebert.studies.schedule import Schedule
from stylebert.studies.statistics import Summary, summarize
from stylebert.studies.study import Options, Study, folder_name
from stylebert.studies.workers import work_through
from stylebert.tasks import TASKS
from stylebert.tasks.base import finetune_settings
from stylebert.tasks.reading import Labelled
from stylebert.training.models import apply_settings, load_config
from stylebert.training.run_folder import RESULT_FILE

FORMAT_VERSION = 2
STUDY_FILE = "study.json"
SECONDS_BETWEEN_REPORTS = 30


@takes(AblateSettings)
def ablate(study: str | Path, config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Runs a study file, or resumes it. Returns the path of the report, and the rows of its table."""
    settings, described = AblateSettings.resolve(config, **options), Study.resolve(study)
    out, devices = Path(settings.out), max(torch.cuda.device_count(), 1)
    plan = plan_study(described, Path(study), out)
    with blaming(str(study)):
        _check_models(plan)
        _check_files(plan)
    if (processes := settings.jobs or devices) > devices and _follows_the_clock(plan):
        raise InputError("Runs that share a device would not get equal `minutes` of it. Leave --jobs out.")
    with claim(out, _is_study):
        keep_unpublished(out, ["data/", "runs/", ".*/"])
        _check_budgets(plan)
        _record_study(plan)
        _prepare_corpora(plan)
        if settings.dry_run:
            return estimate(plan, min(devices, processes))
        summary = _run(plan, processes)
    for note in notes(summary):
        log.warning(note)
    return {"report": str(out / "report.html"), "rows": summary["rows"]}


def _run(plan: Plan, processes: int) -> Summary:
    """A long study can be read from its first seed on: the report is written again as more are complete."""

    def report(schedule: Schedule) -> Summary:
        seeds = schedule.complete_seeds()
        summary = summarize(plan.study, plan.equal, [run for run in schedule.runs if run["seed"] in seeds])
        write_reports(plan.out, summary)
        return summary

    results, written = plan.out / RESULTS_FILE, time.monotonic()
    reported = len(read_stored_json(results)["seeds"]) if "seeds" in json_keys(results) else 0
    for schedule in work_through(plan, processes):
        is_due = schedule.ready and time.monotonic() > written + SECONDS_BETWEEN_REPORTS
        if is_due and len(schedule.complete_seeds()) > reported:
            reported, written = len(report(schedule)["seeds"]), time.monotonic()
    return report(schedule)


def _follows_the_clock(plan: Plan) -> bool:
    tasks = [task for variant in plan.variants for task in variant.tasks.values()]
    return plan.equal == "time" or any((task.options | task.points[0]).get("minutes") for task in tasks)


def _check_models(plan: Plan) -> None:
    for variant in plan.variants:
        with blaming(f"variant {variant.name!r}"):
            for point in variant.points:
                describe_model(PretrainSettings.resolve(**(variant.pretraining or {}) | point, out=""))
            for task in variant.tasks.values() if variant.pretraining is None else ():
                for point in task.points:
                    chosen = finetune_settings(TASKS[task.task]).resolve(**task.options | point, out="")
                    apply_settings(load_config(chosen.model), chosen)


def _check_files(plan: Plan) -> None:
    """Reads them all now, as a fault in a test file would otherwise show only after the training."""
    for name, task in plan.variants[0].tasks.items():
        with blaming(f"task {name!r}"):
            _read_files(task)


def _read_files(downstream: Downstream) -> None:
    kind = TASKS[downstream.task]
    settings = finetune_settings(kind).resolve(**downstream.options | {"model": "", "out": ""})
    task = kind(kind.Settings(**{name: getattr(settings, name) for name in kind.Settings.flags()}))
    Labelled.read(task, settings.train, settings, fit=True)
    if settings.dev is not None:
        Labelled.read(task, settings.dev)
    for file in downstream.protocol.test.values():
        Labelled.read(task, file).warn()


def _check_budgets(plan: Plan) -> None:
    """`pretrain` would extend a finished run, whose schedule then differs from that of a run begun anew."""
    for variant in (variant for variant in plan.variants if variant.pretraining is not None):
        for result in plan.folder(variant.name).glob(f"seed-*/pretrain*/{RESULT_FILE}"):
            recipe = read_stored_json(result.with_name(RUN_FILE))["recipe"]
            for name in BUDGETS:
                if (now := getattr(PretrainSettings.resolve(**variant.pretraining or {}, out=""), name)) != recipe[
                    name
                ]:
                    raise InputError(
                        f"{plan.out}: holds another study ({name} was {recipe[name]}, now {now}). "
                        "Restore that to resume it, or give another --out."
                    )


def _is_study(folder: Path) -> bool:
    keys = json_keys(folder / STUDY_FILE)
    return {"format_version", "task_folder"} <= keys or (keys == {"title"} and (folder / "data").is_dir())


def _record_study(plan: Plan) -> None:
    """Format 1 fine-tuned with other defaults and dev rows. Its scores stand, but cannot be compared with new ones."""
    path, study = plan.out / STUDY_FILE, plan.study
    stored: dict[str, Any] = read_stored_json(path, FORMAT_VERSION) if path.exists() else {"task_folder": "tasks"}
    if "task_folder" not in stored:
        tasks = [(variant, name, task) for variant in plan.variants for name, task in variant.tasks.items()]
        is_as_it_was = not study.tune and not any(task.points[0] or task.protocol.folds for *_, task in tasks)
        results = [
            plan.folder(variant.name) / f"seed-{seed}" / "tasks" / folder_name(name) / RESULT_FILE
            for variant, name, _ in tasks
            for seed in study.seeds
        ]
        if results and is_as_it_was and all(result.exists() for result in results):
            return
        if is_mixed := any(plan.out.glob("runs/*/*/tasks")):
            log.warning(
                f"{plan.out} was begun with other fine-tuning defaults. Every variant is fine-tuned anew, in tasks-2."
            )
        stored = {"task_folder": "tasks-2" if is_mixed else "tasks", "begun_in_format": 1}
    write_json(path, stored | {"format_version": FORMAT_VERSION, "title": study.title})
    plan.task_folder = stored["task_folder"]
    if stored.get("begun_in_format") == 1:
        _pretrain_as_in_format_1(plan)


def _pretrain_as_in_format_1(plan: Plan) -> None:
    """With today's recipe, the seeds and variants that are still to run would beat those that have run."""
    for variant in plan.variants:
        if variant.pretraining is not None:
            size = PretrainSettings.resolve(**variant.pretraining, out="").size
            variant.pretraining = defaults_in_format_1(size) | variant.pretraining


def _prepare_corpora(plan: Plan) -> None:
    """Once for each model that supplies a vocabulary. Each point of a grid then reads the prepared data."""
    prepared: dict[str | None, Options] = {}
    for variant in (variant for variant in plan.variants if variant.pretraining is not None):
        settings = PretrainSettings.resolve(**variant.pretraining or {}, out="")
        if (model := settings.init or settings.vocabulary) not in prepared:
            prepared[model] = _prepare(settings, model, _data_folder(plan.out / "data", model))
        variant.pretraining = (variant.pretraining or {}) | prepared[model]


def _data_folder(data: Path, model: str | None) -> Path:
    """The first vocabulary has `data` itself, and any other a folder in it."""
    manifest = data / "corpus" / "corpus.json"
    if not manifest.exists() or read_stored_json(manifest)["options"]["model"] == model:
        return data
    return data / xxhash.xxh32_hexdigest(str(model).encode())


def _prepare(settings: PretrainSettings, model: str | None, folder: Path) -> Options:
    """The settings that make a run read the study's prepared data."""
    corpora = corpora_of(settings)
    prepared = [sources[0] for sources in corpora if is_one_prepared(sources)]
    model = model or next(iter(prepared), None)
    folders: list[str] = []
    names = [f"corpus-{number}" if number > 1 else "corpus" for number in range(1, len(corpora) + 1)]
    for name, sources in [*zip(names, corpora), *[("dev", settings.dev or [])] * bool(settings.dev)]:
        if not is_one_prepared(sources):
            wanted = settings.preparing(sources, folder / name, folders[0] if folders else model)
            prepare_corpus(wanted, vocabulary_sources=settings.corpus)
            sources = [wanted.out]
        folders.append(sources[0])
    changes = {"corpus": folders[: len(corpora)], "dev": folders[len(corpora) :] or None}
    # Beside a corpus that is already prepared, these stay, and the run refuses them.
    return changes | ({} if prepared else {"words": None, "readings": None})
