"""The folder of one run: whose it is, what it was started with, and its final model."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml
from safetensors import SafetensorError

from stylebert.errors import InputError
from stylebert.files import flush_to_disk, read_stored_json, write_atomically, write_json
from stylebert.folders import claim
from stylebert.settings import OPERATIONAL, TrainSettings
from stylebert.training.checkpoints import Checkpoints
from stylebert.training.runtime import Runtime

FORMAT_VERSION = 1
RUN_FILE, RECIPE_FILE, RESULT_FILE = "run.json", "recipe.yaml", "result.json"
# Inputs are compared by content, so they may move.
_LOCATIONS = frozenset({"corpus", "train", "dev", "words", "readings", "similar_words"})


class RunFolder:
    def __init__(self, settings: TrainSettings, task: str) -> None:
        self.settings, self.path = settings, Path(settings.out)
        self.recipe = {"task": task} | settings.model_dump(mode="json", exclude=set(OPERATIONAL | _LOCATIONS))

    @classmethod
    @contextmanager
    def open(cls, settings: TrainSettings, task: str, runtime: Runtime) -> Iterator["RunFolder"]:
        """Locks the folder for this run, unless it holds the progress of a different one."""
        run = cls(settings, task)
        with ExitStack() as held:

            def lock() -> None:
                held.enter_context(claim(run.path, RUN_FILE))
                run._record("recipe", run.recipe)

            runtime.on_main(lock)
            yield run

    def has_progress(self) -> bool:
        finished = any((self.path / name).exists() for name in (RESULT_FILE, "model.safetensors"))
        return finished or bool(Checkpoints(self.path).newest_first())

    def record_data(self, digests: dict[str, Any]) -> None:
        """The last check of a resumed run. Once it has passed, the resolved recipe is written."""
        self._record("data", digests)
        recipe = yaml.safe_dump(self.settings.model_dump(mode="json"), allow_unicode=True, sort_keys=False)
        write_atomically(self.path / RECIPE_FILE, recipe)

    def _record(self, section: str, values: dict[str, Any]) -> None:
        path = self.path / RUN_FILE
        stored = read_stored_json(path, FORMAT_VERSION) if path.exists() else {}
        if self.has_progress():
            # A setting that a later release added is not in an older record, and is no difference.
            changed = {name: old for name, old in stored.get(section, {}).items() if values.get(name, old) != old}
            if changed and section == "data":
                self.refuse(f"the contents of {' and '.join(changed)} have changed")
            if changed:
                self.refuse(
                    "; ".join(f"{name} was {old}, now {values[name]}" for name, old in list(changed.items())[:4])
                )
        write_json(path, stored | {"format_version": FORMAT_VERSION, section: values})

    def refuse(self, difference: str) -> None:
        raise InputError(
            f"{self.path}: holds another run ({difference}). Restore that to resume it, or give another --out."
        )

    def result(self) -> dict[str, Any] | None:
        """What the run reported, if it has finished."""
        return read_stored_json(self.path / RESULT_FILE) if (self.path / RESULT_FILE).exists() else None

    def finish(self, model: Any, tokenizer: Any, card: str, result: dict[str, Any]) -> None:
        """The weights arrive after all that they need, and the result last, so a folder that loads is whole."""
        partial = self.path / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            model.save_pretrained(partial)
            tokenizer.save_pretrained(partial)
            (partial / "README.md").write_text(card, encoding="utf-8")
            for path in sorted(partial.iterdir(), key=lambda path: path.suffix == ".safetensors"):
                flush_to_disk(path)
                shutil.copymode(self.path / RUN_FILE, path)  # safetensors makes its files private
                path.replace(self.path / path.name)
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"{self.path}: the model could not be saved ({error}). Free some space and run again."
            ) from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        write_json(self.path / RESULT_FILE, result)
