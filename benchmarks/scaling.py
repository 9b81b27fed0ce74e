"""How `prepare`, the start of training and a resume grow with the corpus.

    python benchmarks/scaling.py --corpus TEXT [--megabytes 40 400]

The text is repeated up to each size. Private memory is summed over the process and its workers.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from stylebert.files import to_json
from stylebert.readers.documents import read_documents


def measure(*arguments: object, succeeds: bool = True) -> str:
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "stylebert", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(part.memory_full_info().uss for part in [process, *process.children()]))
        time.sleep(0.2)
    assert (process.returncode == 0) == succeeds, command
    return f"{time.perf_counter() - started:.1f} s, {peak / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[40, 400])
    options = parser.parse_args()
    lines = [f"{to_json({'text': text})}\n".encode() for text in read_documents([options.corpus])]
    for megabytes in options.megabytes:
        with tempfile.TemporaryDirectory() as scratch:
            text, corpus, run = (Path(scratch, name) for name in ("text.jsonl", "corpus", "run"))
            with text.open("wb") as file:
                file.writelines(
                    itertools.takewhile(lambda _, limit=megabytes * 1e6: file.tell() < limit, itertools.cycle(lines))
                )
            print(f"{megabytes} MB: prepare {measure('prepare', '--corpus', text, '--out', corpus)}")
            # One short dev text for both sizes, as the automatic one grows with the corpus up to its limit.
            (dev := Path(scratch, "dev.jsonl")).write_bytes(lines[0])
            train = (
                "pretrain",
                "--corpus",
                corpus,
                "--dev",
                dev,
                "--out",
                run,
                "--size",
                "tiny",
                "--steps",
                2,
                "--save-every",
                1,
            )
            print(f"{megabytes} MB: start and two steps {measure(*train)}")
            (run / "result.json").unlink()
            shutil.rmtree(max(run.glob("checkpoints/step-*")))
            print(f"{megabytes} MB: resume and one step {measure(*train)}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        (text := Path(scratch, "line.txt")).write_text("字" * (10**8 // 3), encoding="utf-8")
        refusal = measure("prepare", "--corpus", text, "--out", Path(scratch, "out"), succeeds=False)
        print(f"One 100 MB line is refused in {refusal}")


if __name__ == "__main__":
    main()
