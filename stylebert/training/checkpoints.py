"""Checkpoints that are whole or absent."""

import filecmp
import re
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import xxhash
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import file_digest, flush_to_disk, read_stored_json, to_json, write_json
from stylebert.folders import free_name, remove_own

FORMAT_VERSION = 2
STATE_FILE = "state.json"
KEPT_FOLDER, WEIGHTS_FILE = "kept", "model.safetensors"
MODEL_FILES = (WEIGHTS_FILE, "config.json", "tokenizer.json", "tokenizer_config.json", "lexicon.json")
_FILES = (STATE_FILE, "weights.safetensors", "optimizer.safetensors", "best.safetensors", *MODEL_FILES)
Tensors = Mapping[str, Tensor]


class Checkpoints:
    """`step-N` folders, each a model and the rest of the run's state, with a state file that holds their digests."""

    def __init__(self, run_folder: Path, keep: int = 2, keep_every: int | None = None) -> None:
        self.folder, self.keep, self.keep_every = run_folder / "checkpoints", keep, keep_every
        self._writing: Future[None] | None = None

    def newest_first(self) -> list[Path]:
        found = [path for path in self.folder.glob("step-*") if re.fullmatch(r"step-\d+", path.name)]
        return sorted(found, key=lambda path: int(path.name.removeprefix("step-")), reverse=True)

    def save(self, step: int, state: dict[str, Any], files: Mapping[str, Tensors], others: Mapping[str, bytes]) -> None:
        """Copies the tensors, and returns while a thread writes them and the model's `others` files."""
        self.check(wait=True)
        copies = {name: {key: t.to("cpu", copy=True) for key, t in tensors.items()} for name, tensors in files.items()}
        writer = ThreadPoolExecutor(1)
        self._writing = writer.submit(self._write, step, state, copies, others)
        writer.shutdown(wait=False)

    def check(self, wait: bool = False) -> None:
        """Raises the error of a save that has failed."""
        if (writing := self._writing) and (wait or writing.done()):
            self._writing = None
            writing.result()

    def _write(
        self, step: int, state: dict[str, Any], files: Mapping[str, Tensors], others: Mapping[str, bytes]
    ) -> None:
        partial = self.folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            digests = {}
            for name, tensors in files.items():
                path = partial / f"{name}.safetensors"
                save_file(dict(tensors), path, metadata={"format": "pt"})
                flush_to_disk(path)
                digests[path.name] = file_digest(path)
            for name, data in others.items():
                (partial / name).write_bytes(data)
                flush_to_disk(partial / name)
                digests[name] = file_digest(partial / name)
            if self.keep_every and step % self.keep_every == 0:
                self._keep_model(partial, step)
            content = {
                "format_version": FORMAT_VERSION,
                "state": state,
                "state_digest": _digest(state),
                "files": digests,
            }
            write_json(partial / STATE_FILE, content)
            flush_to_disk(partial)
            partial.rename(self.folder / f"step-{step:08d}")
            flush_to_disk(self.folder)
        except (OSError, SafetensorError) as error:
            shutil.rmtree(partial, ignore_errors=True)
            raise InputError(
                f"{self.folder}: step {step} could not be saved ({error}). "
                "Earlier checkpoints are whole: free some space and run the same command again."
            ) from None
        last_at_peak = next(self._before_decay(), None)
        for old in self.newest_first()[self.keep :]:
            if old != last_at_peak:
                self._remove(old)

    def _keep_model(self, checkpoint: Path, step: int) -> None:
        place = self.folder.parent / KEPT_FOLDER / f"step-{step:08d}"
        if (place / WEIGHTS_FILE).exists() and filecmp.cmp(place / WEIGHTS_FILE, checkpoint / WEIGHTS_FILE, False):
            return
        (partial := place.with_name(".partial")).mkdir(parents=True, exist_ok=True)
        for name in MODEL_FILES:
            flush_to_disk(shutil.copyfile(checkpoint / name, partial / name))
        partial.rename(free_name(place))

    def _before_decay(self) -> Iterator[Path]:
        """Those whose steps all had the rate that a longer run would have given them, newest first."""
        for path in self.newest_first():
            with suppress(OSError, InputError, KeyError, TypeError):  # it is damaged, or from before this was recorded
                if not state_of(path)["has_decayed"]:
                    yield path

    def go_back_before_decay(self) -> Path | None:
        """Removes the later checkpoints, if there is a whole one to go back to."""
        if start := next((path for path in self._before_decay() if not _fault(path)), None):
            for later in takewhile(lambda path: path != start, self.newest_first()):
                self._remove(later)
        return start

    def remove_all(self) -> None:
        for path in [*self.newest_first(), *self.folder.glob("damaged-step-*")]:
            self._remove(path)
        remove_own(self.folder, ())

    def _remove(self, path: Path) -> None:
        """It is renamed first, so that a kill leaves no half of it. What someone else has put in it stays."""
        is_all_ours = all(entry.name in _FILES for entry in path.iterdir())
        aside = self.folder / ".partial" if is_all_ours else free_name(self.folder / f"left-from-{path.name}")
        shutil.rmtree(self.folder / ".partial", ignore_errors=True)
        remove_own(path.rename(aside), _FILES)

    def latest(self) -> Path | None:
        """The newest whole checkpoint. Newer, damaged ones are reported and set aside."""
        damaged: list[Path] = []
        for path in self.newest_first():
            if fault := _fault(path):
                log.warning(f"{path} is damaged: {fault}.")
                damaged.append(path)
                continue
            read_stored_json(path / STATE_FILE, FORMAT_VERSION)
            for broken in damaged:
                broken.rename(free_name(broken.with_name(f"damaged-{broken.name}")))
            return path
        if damaged:
            raise InputError(f"{self.folder}: every checkpoint is damaged. Restore one, or remove them to start again.")
        return None


def state_of(checkpoint: Path) -> dict[str, Any]:
    return read_stored_json(checkpoint / STATE_FILE)["state"]


def _digest(state: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(to_json(state).encode())


def _fault(path: Path) -> str | None:
    try:
        stored = read_stored_json(path / STATE_FILE)
        if stored["format_version"] > FORMAT_VERSION:
            return None  # not ours to judge; the caller refuses it
        if stored["state_digest"] != _digest(stored["state"]):
            return f"{STATE_FILE} has changed"
        return next(
            (f"{name} has changed" for name, d in stored["files"].items() if file_digest(path / name) != d), None
        )
    except (OSError, InputError, KeyError, TypeError) as error:
        return f"a file is missing or unreadable ({type(error).__name__})"
