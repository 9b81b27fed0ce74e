"""Run under a released commit: stores one of everything that users can store, and what that release makes of it."""

import json
import signal
import sys
from pathlib import Path

import yaml

import stylebert
from stylebert.errors import Interrupted
from stylebert.training.loop import Trainer

plan = json.loads(Path("plan.json").read_bytes())
assert Path(stylebert.__file__).is_relative_to(sys.argv[1])


def train(job, **changes):
    options = job | changes
    return stylebert.finetune(**options) if "task" in job else stylebert.pretrain(**options)


def stop_in_step_3(trainer, *arguments, step=Trainer.step):
    if trainer.progress.step == 1:
        signal.raise_signal(signal.SIGTERM)
    return step(trainer, *arguments)


stylebert.prepare(**plan["corpus"])
for job in plan["finished"]:
    train(job)
stylebert.export(**plan["export"])
Path("study.yaml").write_text(yaml.safe_dump(plan["study"], sort_keys=False))
expected = {
    "study": stylebert.ablate("study.yaml", out="study"),
    "predictions": {name: stylebert.Predictor(name, precision="fp32")(given) for name, given in plan["inputs"].items()},
}
for job in plan["stopped"]:
    train(job, out=f"{job['out']}-unbroken")
Trainer.step = stop_in_step_3
for job in [*plan["stopped"], plan["retired"]]:
    try:
        train(job)
    except Interrupted:
        continue
    raise AssertionError(f"{job['out']} was not stopped")
Path("expected.json").write_text(json.dumps(expected))
