"""Progress and notices, all on standard error."""

import logging
import os
import sys
from typing import Any

log = logging.getLogger("stylebert")


class _CurrentStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if is_main_process():
            print(self.format(record), file=sys.stderr, flush=True)


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def progress_bar(unit: str, total: int | None = None, initial: int = 0) -> Any:
    """Redrawn often on a terminal, and twice a minute in a log file."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 30
    hidden = not is_main_process() or not log.isEnabledFor(logging.INFO)
    return tqdm(
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=total is None,
        mininterval=interval,
        maxinterval=max(interval, 10),
        delay=1,
        dynamic_ncols=True,
        disable=hidden,
    )


log.addHandler(_CurrentStderr())
log.setLevel(logging.INFO)
log.propagate = False
