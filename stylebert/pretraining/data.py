"""The corpora of a pretraining run: prepared once, and checked when it resumes."""

from pathlib import Path
from typing import Any

from stylebert.corpus.prepare import discard_corpus, prepare_corpus, what_changed
from stylebert.corpus.stored import MANIFEST, Corpus, is_one_prepared, is_prepared
from stylebert.errors import InputError
from stylebert.files import file_digest, read_stored_json
from stylebert.noise.similar_words import SIMILAR_WORDS_FILE, learn_similar_words, read_similar_words
from stylebert.settings.commands import PrepareSettings
from stylebert.settings.training import PretrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training.models import weights_digest
from stylebert.training.run_folder import RunFolder


def open_corpora(folder: Path, dev_folder: Path | None) -> tuple[Corpus, Corpus | None]:
    return (Corpus.open(folder), Corpus.open(dev_folder)) if dev_folder else Corpus.open(folder).hold_out()


def corpora_of(settings: PretrainSettings) -> list[list[Any]]:
    """The sources of each corpus. Raw files make one corpus, unless they are mixed with weights or prepared ones."""
    apart = [[source] for source in settings.corpus]
    return apart if settings.mix or any(map(is_one_prepared, apart)) else [settings.corpus]


def prepare_data(run: RunFolder, settings: PretrainSettings) -> tuple[list[Path], Path | None]:
    """The prepared training and dev corpora. Also checks that they are the ones that the run began with."""
    folders, dev_folder = _training_folders(run, settings), None
    if settings.dev is not None and is_one_prepared(settings.dev):
        dev_folder = Path(settings.dev[0])
    elif settings.dev is not None:
        wanted = settings.preparing(settings.dev, dev_folder := run.path / "dev", str(folders[0]))
        if not _is_ready(run, wanted):
            discard_corpus(dev_folder)
            prepare_corpus(wanted)
    for other in filter(None, [*folders[1:], dev_folder]):
        _check_vocabulary(other, str(folders[0]))
    if settings.similar_words and not settings.uses_similar_words:
        raise InputError("--similar-words has no effect without --masking macbert or a `similar` share in --replace.")
    run.record_data(
        {
            "the corpus": " ".join(map(_digest, folders)),
            "the dev text": dev_folder and _digest(dev_folder),
            "the starting model": weights_digest(settings.init),
            "the similar words": settings.similar_words and file_digest(Path(settings.similar_words)),
        }
    )
    if settings.uses_similar_words and not run.has_progress():
        if settings.similar_words:
            similar = read_similar_words(Path(settings.similar_words), TextEncoder.load(folders[0]))
        else:
            similar = learn_similar_words(open_corpora(folders[0], None if folders[1:] else dev_folder)[0])
        similar.save(run.path / SIMILAR_WORDS_FILE)
    return folders, dev_folder


def _digest(folder: Path) -> str:
    return read_stored_json(folder / MANIFEST)["digest"]


def _check_vocabulary(folder: Path, model: str) -> None:
    if TextEncoder.load(folder).digest != TextEncoder.load(model).digest:
        raise InputError(f"{folder}: prepared for another vocabulary. Prepare it with --model {model}.")


def _training_folders(run: RunFolder, settings: PretrainSettings) -> list[Path]:
    corpora = corpora_of(settings)
    prepared = [sources[0] for sources in corpora if is_one_prepared(sources)]
    if prepared and (settings.words or settings.readings):
        raise InputError(f"{prepared[0]} is already prepared. Give --words and --readings to `prepare` instead.")
    if prepared and settings.vocabulary:
        _check_vocabulary(Path(prepared[0]), settings.vocabulary)
    model, folders, raw = settings.init or settings.vocabulary or next(iter(prepared), None), [], []
    for number, sources in enumerate(corpora, 1):
        if is_one_prepared(sources):
            folders.append(Path(sources[0]))
        else:
            folders.append(run.path / (f"corpus-{number}" if number > 1 else "corpus"))
            raw.append(settings.preparing(sources, folders[-1], model))
            model = model or str(folders[-1])
    if not all(_is_ready(run, wanted) for wanted in raw):  # they share a vocabulary, which any of them may change
        for stale in () if run.has_progress() else (*(Path(wanted.out) for wanted in raw), run.path / "dev"):
            discard_corpus(stale)
        for wanted in raw:
            if not is_prepared(wanted.out):
                prepare_corpus(wanted, vocabulary_sources=settings.corpus)
    return folders


def _is_ready(run: RunFolder, wanted: PrepareSettings) -> bool:
    """Whether the run's folder holds this corpus. If the run has trained on another, it is refused."""
    if not is_prepared(folder := Path(wanted.out)):
        return False
    manifest = read_stored_json(folder / MANIFEST)
    if folder.name != "corpus" and run.has_progress():  # its vocabulary is in the run's folder, which may have moved
        wanted = wanted.model_copy(update={"model": manifest["options"]["model"]})
    if (change := what_changed(manifest, wanted)) and run.has_progress():
        run.refuse(f"{folder.name}: {change}")
    return not change
