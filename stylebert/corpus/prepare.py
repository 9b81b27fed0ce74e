"""Raw text to a prepared corpus, on all cores and in bounded memory."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from stylebert.console import log, progress_bar
from stylebert.corpus.stored import (
    BOUNDS_FILE,
    COUNTS_FILE,
    FORMAT_VERSION,
    MANIFEST,
    TOKENS_FILE,
    Corpus,
    is_prepared,
    token_rows,
)
from stylebert.errors import InputError
from stylebert.files import file_digest, flush_to_disk, read_stored_json, source_name, to_json, write_json
from stylebert.folders import claim
from stylebert.readers.documents import data_sources, in_chunks, read_documents
from stylebert.readers.tables import file_of
from stylebert.settings.commands import PrepareSettings
from stylebert.settings.signatures import takes
from stylebert.text.encoder import TOKEN, TextEncoder
from stylebert.text.lexicon import package_lexicon
from stylebert.text.vocabulary import build_vocabulary, count_pieces

MAX_COUNTED_PIECES = 500_000
UNFINISHED, _UNFINISHED_NOTE = "preparing.txt", "This corpus is not finished. Run `stylebert prepare` again.\n"
_worker_task: Any = None


@takes(PrepareSettings)
def prepare(config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Turns raw text into a prepared corpus, which several runs can share. Returns its size."""
    manifest = prepare_corpus(PrepareSettings.resolve(config, **options))
    return {name: manifest[name] for name in ("documents", "tokens", "characters", "vocabulary_size")}


def prepare_corpus(settings: PrepareSettings, vocabulary_sources: list[Any] | None = None) -> dict[str, Any]:
    """Returns the manifest, at once if the folder already holds this corpus.

    With no model, the vocabulary is built from `vocabulary_sources`, which are by default the corpus's own.
    """
    out = Path(settings.out)
    data_sources(settings.corpus)  # a mistyped path fails before anything is written
    with claim(out, lambda folder: is_prepared(folder) or _is_unfinished(folder)):
        if is_prepared(out):
            Corpus.open(out)  # its files may have gone since
            manifest = read_stored_json(out / MANIFEST, FORMAT_VERSION)
            if change := what_changed(manifest, settings):
                raise InputError(f"{out}: holds another corpus ({change}). Remove it or give another --out.")
            return manifest
        encoder = TextEncoder.load(settings.model) if settings.model else None
        lexicon = (encoder.lexicon if encoder else package_lexicon()).customized(settings.words, settings.readings)
        sources = describe_sources(settings, [])
        documents = read_documents(settings.corpus, settings.text_field, settings.documents)
        (out / UNFINISHED).write_text(_UNFINISHED_NOTE)
        if encoder:
            encoder = TextEncoder(encoder.vocabulary, lexicon, encoder.added)
        else:
            counted = documents
            if vocabulary_sources and len(vocabulary_sources) > len(settings.corpus):
                counted = read_documents(vocabulary_sources, settings.text_field, settings.documents)
            encoder = TextEncoder(build_vocabulary(_count(_chunks(counted), settings.workers)), lexicon)
        manifest = _write(out, encoder, _chunks(documents), settings.workers)
        if not manifest["tokens"]:
            names = ", ".join(map(source_name, settings.corpus))
            raise InputError(f"{names}: no text found. Check that this is the corpus you meant.")
        manifest |= {"options": _options(settings), "sources": sources}
        write_json(out / MANIFEST, manifest)
        (out / UNFINISHED).unlink()
        log.info(f"Prepared {manifest['tokens']:,} tokens in {manifest['documents']:,} documents.")
        return manifest


def _is_unfinished(folder: Path) -> bool:
    return (folder / UNFINISHED).is_file() and (folder / UNFINISHED).read_text(errors="replace") == _UNFINISHED_NOTE


def discard_corpus(folder: Path) -> None:
    """Leaves an unfinished corpus, which `prepare` writes anew. Other files in the folder stay."""
    if is_prepared(folder):
        (folder / UNFINISHED).write_text(_UNFINISHED_NOTE)
        (folder / MANIFEST).unlink()


def _options(settings: PrepareSettings) -> dict[str, Any]:
    return settings.model_dump(include={"model", "text_field", "documents"})


def describe_sources(settings: PrepareSettings, known: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A digest of each input. A file whose size and time are as `known` is not read again."""
    digests = {(entry["name"], entry.get("size"), entry.get("modified")): entry["digest"] for entry in known}
    described: list[dict[str, Any]] = []
    for name in [*data_sources(settings.corpus), *filter(None, (settings.words, settings.readings))]:
        if not isinstance(name, str):
            with log.muted():
                texts = read_documents([name], settings.text_field)
            content = xxhash.xxh3_64()
            for text in texts:
                content.update(to_json(text).encode())
            described.append({"name": source_name(name), "digest": content.hexdigest()})
        elif (path := file_of(name)).is_file():
            size, modified = (stat := path.stat()).st_size, stat.st_mtime_ns
            sheets = name.removeprefix(name.rpartition(":")[0]) if not Path(name).is_file() else ""
            digest = digests.get((name, size, modified)) or file_digest(path) + sheets
            described.append({"name": name, "size": size, "modified": modified, "digest": digest})
        else:
            described.append({"name": name, "digest": name})
    return described


def what_changed(manifest: dict[str, Any], settings: PrepareSettings) -> str | None:
    """How preparing with these settings would differ from the corpus of `manifest`."""
    for name, value in _options(settings).items():
        if manifest["options"][name] != value:
            return f"{name} was {manifest['options'][name]}, now {value}"
    before, now = manifest["sources"], describe_sources(settings, manifest["sources"])
    for old, new in zip(before, now):
        if old["digest"] != new["digest"]:
            return f"{new['name']} has changed" if old["name"] == new["name"] else f"{old['name']}, now {new['name']}"
    return f"{len(before)} files before, now {len(now)}" if len(before) != len(now) else None


def _chunks(documents: Iterable[str]) -> Iterator[list[str]]:
    with progress_bar(" characters") as bar:
        for chunk in in_chunks(documents, len):
            bar.update(sum(map(len, chunk)))
            yield chunk


def _count(chunks: Iterator[list[str]], workers: int | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    for chunk_counts in _in_parallel(lambda chunk: count_pieces("\n".join(chunk)), chunks, workers):
        counts.update(chunk_counts)
        if len(counts) > MAX_COUNTED_PIECES:
            frequent = dict(counts.most_common(MAX_COUNTED_PIECES // 4))
            counts = Counter({piece: n for piece, n in counts.items() if len(piece) == 1 or piece in frequent})
    return counts


def _write(out: Path, encoder: TextEncoder, chunks: Iterator[list[str]], workers: int | None) -> dict[str, Any]:
    dtype = "<u2" if max(encoder.size, len(encoder.lexicon.characters)) <= 2**16 else "<u4"

    def encode(chunk: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        encoded = encoder.encode(chunk, boundaries=True)
        counts = np.bincount(encoded.ids[TOKEN], minlength=encoder.size)
        return token_rows(encoded).astype(dtype), np.unique(encoded.bounds)[1:], counts, sum(map(len, chunk))

    encoder.encode(["预热"], boundaries=True)  # builds the tables once, for the workers to inherit
    digest, counts = xxhash.xxh3_64(), np.zeros(encoder.size, dtype="<i8")
    tokens = documents = characters = 0
    with (out / TOKENS_FILE).open("wb") as token_file, (out / BOUNDS_FILE).open("wb") as bounds_file:
        bounds_file.write(bytes(8))
        for rows, ends, chunk_counts, chunk_characters in _in_parallel(encode, chunks, workers):
            for file, array in ((token_file, rows), (bounds_file, (ends + tokens).astype("<i8"))):
                file.write(content := array.tobytes())
                digest.update(content)
            counts += chunk_counts
            tokens, documents, characters = tokens + len(rows), documents + len(ends), characters + chunk_characters
    counts.tofile(out / COUNTS_FILE)
    encoder.save(out)
    for path in out.iterdir():
        if not path.name.startswith("."):
            flush_to_disk(path)
    return {
        "format_version": FORMAT_VERSION,
        "documents": documents,
        "tokens": tokens,
        "characters": characters,
        "vocabulary_size": encoder.size,
        "dtype": dtype,
        "digest": digest.hexdigest(),
    }


def _start_worker(task: Callable) -> None:
    global _worker_task
    _worker_task = task
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent()


def exit_with_parent() -> None:
    """A worker that outlived a killed parent would hold the folder's lock for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run_in_worker(chunk: list[str]) -> Any:
    return _worker_task(chunk)


def _in_parallel[Result](
    task: Callable[[list[str]], Result], chunks: Iterator[list[str]], workers: int | None
) -> Iterator[Result]:
    """`map`, in order, with only a few chunks in flight. Workers are forked, so this is serial off Linux."""
    head = list(islice(chunks, 3))
    if workers is None:
        workers = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    if sys.platform != "linux" or len(head) < 3 or workers < 2:
        yield from map(task, chain(head, chunks))
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (task,)) as pool:
        running: deque[Future] = deque()
        for chunk in chain(head, chunks):
            running.append(pool.submit(_run_in_worker, chunk))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
