"""Going on with a run at a greater length or at other rates."""

from typing import Any

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.settings.training import BUDGETS, RATES
from stylebert.training.checkpoints import state_of
from stylebert.training.loop import Trainer
from stylebert.training.run_folder import RunFolder
from stylebert.training.schedule import Budget


def apply_changes(run: RunFolder, trainer: Trainer) -> list[dict[str, Any]]:
    """Leaves the checkpoint to go on from as the newest. A kill in the middle leaves a run that can do this again."""
    if not run.earlier:
        return run.record_changes(0)
    checkpoints, now = trainer.checkpoints, trainer.budget
    if (latest := checkpoints.latest()) is None:
        raise InputError(f"{run.path}: the run has no checkpoint to go on from. Give it as --init to a new run.")
    lengths = {name: value for name, value in run.earlier.items() if name in BUDGETS}
    before, state = Budget.of(trainer.settings.model_copy(update=lengths), trainer.steps.per_epoch), state_of(latest)
    if now == before:
        if run.is_finished() and run.earlier.keys() & RATES:
            run.refuse(run.differences(run.earlier), "It has finished: make it longer as well")
        return run.record_changes(state["step"])
    if now.lowers(before) or now.done(state["step"], state["seconds"]) >= 1:
        run.refuse(run.differences(lengths), "A run can only be made longer: restore that")
    run.set_model_aside()
    if (start := checkpoints.go_back_before_decay()) is None:
        log.warning("No checkpoint is left from before the rate fell, so the rate rises again from the last one.")
    step = state_of(start or latest)["step"]
    log.info(f"The run is made longer, and goes on from step {step:,} of the {state['step']:,} that it had taken.")
    return run.record_changes(step)
