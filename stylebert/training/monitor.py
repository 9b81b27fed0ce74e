"""The progress bar and TensorBoard."""

from pathlib import Path
from typing import Any

from stylebert.console import log, progress_bar

SHOWN_SCORES = 2  # the rest go to TensorBoard and the result


class Monitor:
    """Only the main process's monitor writes."""

    def __init__(self, folder: Path | None, step: int, total_steps: int | None) -> None:
        self.bar = progress_bar(" steps", total_steps, step)
        self.writer = None
        if folder is not None:
            from torch.utils.tensorboard import SummaryWriter

            # Records after the checkpoint that we resume from belong to steps that will be taken again.
            self.writer = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def scalars(self, group: str, values: dict[str, Any], step: int) -> None:
        if self.writer is not None:
            for name, value in values.items():
                if isinstance(value, int | float):
                    self.writer.add_scalar(f"{group}/{name}", value, step)

    def training(self, values: dict[str, float], step: int, seconds_left: float | None) -> None:
        self.scalars("train", values, step)
        parts = [f"loss {values['loss']:.3f}", f"{values['tokens_per_second']:,.0f} tokens/s"]
        if "flop_utilisation" in values:
            parts.append(f"MFU {values['flop_utilisation']:.0%}")
        if seconds_left is not None:
            parts.append(f"{self.bar.format_interval(max(seconds_left, 0))} left")
        self.bar.set_postfix_str(", ".join(parts), refresh=False)

    def evaluation(self, values: dict[str, Any], step: int) -> None:
        self.scalars("dev", values, step)
        self.bar.clear()
        scores = [f"{name} {value:.4f}" for name, value in values.items() if isinstance(value, float)]
        log.info(f"Step {step}, dev: {', '.join(scores[:SHOWN_SCORES])}")

    def close(self) -> None:
        self.bar.close()
        if self.writer is not None:
            self.writer.close()
