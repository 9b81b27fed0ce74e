"""The folder of one run: whose it is, what it was started with, and its final model."""

import filecmp
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from safetensors import SafetensorError, safe_open

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import flush_to_disk, read_stored_json, write_atomically, write_json
from stylebert.folders import RUN_FILE, claim, free_name, is_run, json_keys, keep_unpublished
from stylebert.settings.base import OPERATIONAL
from stylebert.settings.finetuning import FinetuneSettings
from stylebert.settings.training import BUDGETS, FIXED_IN_FORMAT_1, RATES, PretrainSettings, TrainSettings
from stylebert.training.checkpoints import KEPT_FOLDER, MODEL_FILES, WEIGHTS_FILE, Checkpoints
from stylebert.training.runtime import Runtime

FORMAT_VERSION = 2
RECIPE_FILE, RESULT_FILE, CARD_FILE = "recipe.yaml", "result.json", "README.md"
# What is left is the model, its card and its scores.
UNPUBLISHED = (
    *("corpus/", "dev/", "report/", "checkpoints/", "tensorboard/", ".partial/", RUN_FILE, RECIPE_FILE),
    *("similar-words.npz", "errors.jsonl", "flagged-rows.jsonl", "corpus-*/", "kept/"),
)
# Inputs are compared by content, so they may move.
_LOCATIONS = frozenset({"corpus", "train", "dev", "words", "readings", "similar_words"})


def _is_model_card(path: Path) -> bool:
    return path.is_file() and b"library_name: stylebert" in path.read_bytes()


def _is_finished(folder: Path) -> bool:
    return {"steps", "steps_per_epoch"} <= json_keys(folder / RESULT_FILE)


def _has_progress(folder: Path) -> bool:
    return _is_finished(folder) or (folder / WEIGHTS_FILE).exists() or bool(Checkpoints(folder).newest_first())


def keep_earlier_defaults(settings: TrainSettings) -> int:
    """A run keeps the defaults that it began with, whatever a later release would choose. Returns its format."""
    folder = Path(settings.out)
    if not (is_run(folder) and _has_progress(folder)):
        return FORMAT_VERSION
    stored = read_stored_json(folder / RUN_FILE, FORMAT_VERSION)
    recipe, defaults = stored["recipe"], stored.get("defaults", ())
    if stored["format_version"] == 1:  # which did not list them
        if recipe.get("denoise_layers"):
            recipe, defaults = recipe | {"objective": "none"}, [*recipe, "objective"]
        elif isinstance(settings, FinetuneSettings):
            recipe, defaults = recipe | {"speller": True, "hide": 0.0}, settings.FITTED
        else:
            defaults = (*PretrainSettings.INHERITED, "channels")
    if isinstance(settings, PretrainSettings) and settings.given() & set(BUDGETS):  # a new length replaces the old one
        defaults = [name for name in defaults if name not in BUDGETS]
    added_since = {name: value for name, value in FIXED_IN_FORMAT_1.items() if name not in recipe}
    settings.keep(**added_since | {name: recipe[name] for name in defaults if name in recipe})
    return stored["format_version"]


class RunFolder:
    def __init__(self, settings: TrainSettings, task: str) -> None:
        self.settings, self.path = settings, Path(settings.out)
        self.recipe = {"task": task} | settings.model_dump(mode="json", exclude=set(OPERATIONAL | _LOCATIONS))
        self.earlier: dict[str, Any] = {}  # the values that the run had so far, of the settings that now change

    @classmethod
    @contextmanager
    def open(cls, settings: TrainSettings, task: str, runtime: Runtime) -> Iterator["RunFolder"]:
        """Locks the folder for this run, unless it holds the progress of a different one."""
        run = cls(settings, task)
        with ExitStack() as held:

            def lock() -> None:
                held.enter_context(claim(run.path, is_run))
                keep_unpublished(run.path, UNPUBLISHED)
                run._record("recipe", run.recipe)

            held.enter_context(runtime.tuned_allocator())
            runtime.on_main(lock)
            run.earlier = runtime.gather(run.earlier)[0]
            yield run

    def has_progress(self) -> bool:
        return _has_progress(self.path)

    def record_data(self, digests: dict[str, Any]) -> None:
        """The last check of a resumed run. Once it has passed, the resolved recipe is written."""
        self._record("data", digests)
        if not self.earlier:
            write_atomically(self.path / RECIPE_FILE, self.settings.to_yaml())

    def record_changes(self, step: int) -> list[dict[str, Any]]:
        """Makes the changed settings the run's own from `step` on. Returns all the changes that it has had."""
        stored = read_stored_json(self.path / RUN_FILE)
        if self.earlier:
            change = {"step": step} | {name: [old, self.recipe[name]] for name, old in self.earlier.items()}
            write_atomically(self.path / RECIPE_FILE, self.settings.to_yaml())
            stored |= {"format_version": FORMAT_VERSION, "recipe": self.recipe, "defaults": self._defaults()}
            stored["changes"] = [*stored.get("changes", ()), change]
            write_json(self.path / RUN_FILE, stored)
        return stored.get("changes", [])

    def _defaults(self) -> list[str]:
        return sorted(self.recipe.keys() - self.settings.given() - {"task"})

    def is_finished(self) -> bool:
        return _is_finished(self.path)

    def set_model_aside(self) -> None:
        """Moves a finished run's model and scores into kept/, so that the run can go on."""
        if self.is_finished():
            step = read_stored_json(self.path / RESULT_FILE)["steps"]
            place = self.path / KEPT_FOLDER / f"finished-at-{step}"  # which a kill may have left half filled
            (place := free_name(place) if _is_finished(place) else place).mkdir(parents=True, exist_ok=True)
            own_card = [CARD_FILE] * _is_model_card(self.path / CARD_FILE)
            for name in (*MODEL_FILES, *own_card, RESULT_FILE):
                if (self.path / name).exists():
                    (self.path / name).rename(place / name)
            log.info(f"The model of the shorter run is now {place}.")

    def _record(self, section: str, values: dict[str, Any]) -> None:
        path = self.path / RUN_FILE
        stored = read_stored_json(path, FORMAT_VERSION) if path.exists() else {}
        if not self.has_progress():
            write_json(path, stored | {"format_version": FORMAT_VERSION, section: values, "defaults": self._defaults()})
            return
        # A setting that a later release added is not in an older record, and is no difference.
        changed = {name: old for name, old in stored.get(section, {}).items() if values.get(name, old) != old}
        if changed and section == "data":
            self.refuse(f"the contents of {' and '.join(changed)} have changed")
        if changed:
            self._accept(changed)

    def _accept(self, changed: dict[str, Any]) -> None:
        """Pretraining may change its length and, when told to, its rates."""
        settings = self.settings
        free: tuple[str, ...] = ()
        if isinstance(settings, PretrainSettings) and settings.objective != "none":
            free = RATES + BUDGETS * bool(settings.given() & set(BUDGETS))  # leaving the length out asks for nothing
        if refused := {name: old for name, old in changed.items() if name not in free}:
            self.refuse(self.differences(refused))
        assert isinstance(settings, PretrainSettings)
        if changed.keys() & RATES and not settings.change_rates:
            self.refuse(self.differences(changed), "Add --change-rates to go on with the new rates")
        self.earlier = changed

    def differences(self, earlier: dict[str, Any]) -> str:
        return "; ".join(f"{name} was {old}, now {self.recipe[name]}" for name, old in list(earlier.items())[:4])

    def refuse(self, difference: str, remedy: str = "Restore that to resume it") -> NoReturn:
        raise InputError(f"{self.path}: holds another run ({difference}). {remedy}, or give another --out.")

    def result(self) -> dict[str, Any] | None:
        """What the run reported, if it has finished and its model is still whole."""
        if self.earlier or not self.is_finished():
            return None
        if not (fault := self._model_fault()):
            log.info(f"{self.path} has already finished.")
            return read_stored_json(self.path / RESULT_FILE)
        if not Checkpoints(self.path).newest_first():
            raise InputError(f"{self.path}: the run had finished, but {fault}. Restore it, or give another --out.")
        log.warning(f"{self.path}: {fault}, so the model is saved again from the last checkpoint.")
        return None

    def _model_fault(self) -> str | None:
        if missing := [name for name in MODEL_FILES if not (self.path / name).is_file()]:
            return f"{missing[0]} is missing"
        try:
            with safe_open(self.path / WEIGHTS_FILE, "pt"):
                return None
        except SafetensorError:
            return f"{WEIGHTS_FILE} is damaged"

    def finish(self, model: Any, tokenizer: Any, card: str, result: dict[str, Any]) -> None:
        """The weights arrive after all that they need, and the result last, so a folder that loads is whole."""
        partial = self.path / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            model.save_pretrained(partial)
            tokenizer.save_pretrained(partial)
            (partial / CARD_FILE).write_text(card, encoding="utf-8")
            write_json(partial / RESULT_FILE, result)
            for path in sorted(partial.iterdir(), key=lambda p: (p.name == RESULT_FILE, p.suffix == ".safetensors")):
                flush_to_disk(path)
                shutil.copymode(self.path / RUN_FILE, path)  # safetensors makes its files private
                path.replace(self._place_for(path))
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"{self.path}: the model could not be saved ({error}). Free some space and run again."
            ) from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _place_for(self, new: Path) -> Path:
        """A file of that name may be the user's. Their README stays, and any other makes way under a new name."""
        place = self.path / new.name
        is_own_result = new.name == RESULT_FILE and _is_finished(self.path)
        if not place.exists() or is_own_result or filecmp.cmp(new, place, shallow=False):
            return place
        if new.name == CARD_FILE:
            log.warning(f"{place} is kept as it is. The model card is {(card := free_name(place)).name}.")
            return card
        log.warning(f"{place} was in the way, and is now {place.rename(free_name(place)).name}.")
        return place
