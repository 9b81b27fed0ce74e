"""The corpora of a pretraining run: prepared once, and checked when it resumes."""

from pathlib import Path
from typing import Any

from stylebert.corpus.prepare import discard_corpus, prepare_corpus, what_changed
from stylebert.corpus.stored import MANIFEST, Corpus, is_one_prepared, is_prepared
from stylebert.errors import InputError
from stylebert.files import file_digest, read_stored_json
from stylebert.noise.similar_words import SIMILAR_WORDS_FILE, learn_similar_words, read_similar_words
from stylebert.settings.training import PretrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training.models import weights_digest
from stylebert.training.run_folder import RunFolder


def open_corpora(folder: Path, dev_folder: Path | None) -> tuple[Corpus, Corpus | None]:
    return (Corpus.open(folder), Corpus.open(dev_folder)) if dev_folder else Corpus.open(folder).hold_out()


def prepare_data(run: RunFolder, settings: PretrainSettings) -> tuple[Path, Path | None]:
    """The prepared training and dev corpora. Also checks that they are the ones that the run began with."""
    folder = _prepared(run, settings, "corpus", settings.init or settings.vocabulary)
    dev_folder = _prepared(run, settings, "dev", str(folder)) if settings.dev is not None else None
    if dev_folder and TextEncoder.load(dev_folder).digest != TextEncoder.load(folder).digest:
        raise InputError(f"{dev_folder}: prepared for another vocabulary. Prepare it with --model {folder}.")
    if settings.similar_words and not settings.uses_similar_words:
        raise InputError("--similar-words has no effect without --masking macbert or a `similar` share in --replace.")
    folders = {"the corpus": folder, "the dev text": dev_folder}
    digests: dict[str, Any] = {
        name: path and read_stored_json(path / MANIFEST)["digest"] for name, path in folders.items()
    }
    digests["the starting model"] = weights_digest(settings.init)
    run.record_data(
        digests | {"the similar words": settings.similar_words and file_digest(Path(settings.similar_words))}
    )
    if settings.uses_similar_words and not run.has_progress():
        if settings.similar_words:
            similar = read_similar_words(Path(settings.similar_words), TextEncoder.load(folder))
        else:
            similar = learn_similar_words(open_corpora(folder, dev_folder)[0])
        similar.save(run.path / SIMILAR_WORDS_FILE)
    return folder, dev_folder


def _prepared(run: RunFolder, settings: PretrainSettings, role: str, model: str | None) -> Path:
    sources = getattr(settings, role)
    if is_one_prepared(sources):
        if role == "corpus" and (settings.words or settings.readings):
            raise InputError(f"{sources[0]} is already prepared. Give --words and --readings to `prepare` instead.")
        if (
            role == "corpus"
            and settings.vocabulary
            and TextEncoder.load(settings.vocabulary).digest != TextEncoder.load(sources[0]).digest
        ):
            raise InputError(f"{sources[0]}: prepared for another vocabulary. Prepare it with --model {model}.")
        return Path(sources[0])
    folder = run.path / role
    wanted = settings.preparing(sources, folder, model)
    if is_prepared(folder):
        manifest = read_stored_json(folder / MANIFEST)
        if role == "dev" and run.has_progress():  # the run's folder, and so the corpus in it, may have moved
            wanted.model = manifest["options"]["model"]
        if not (change := what_changed(manifest, wanted)):
            return folder
        if run.has_progress():
            run.refuse(f"{role}: {change}")
        for stale in {folder, run.path / "dev"}:
            discard_corpus(stale)
    prepare_corpus(wanted)
    return folder
