"""Progress and notices, all on standard error."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Notices:
    """Printed, with no handler added to `logging`. The level of its `stylebert` logger, if one is set, is obeyed."""

    _is_muted = False

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Only warnings are shown meanwhile."""
        before, self._is_muted = self._is_muted, True
        try:
            yield
        finally:
            self._is_muted = before

    def shows(self, level: int) -> bool:
        if self._is_muted and level < logging.WARNING:
            return False
        return is_main_process() and level >= (logging.getLogger("stylebert").level or logging.INFO)

    def _emit(self, level: int, message: str) -> None:
        if self.shows(level):
            print(message, file=sys.stderr, flush=True)

    def info(self, message: str) -> None:
        self._emit(logging.INFO, message)

    def warning(self, message: str) -> None:
        self._emit(logging.WARNING, message)


log = _Notices()


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def progress_bar(unit: str, total: int | None = None, initial: int = 0) -> Any:
    """Redrawn often on a terminal, and twice a minute in a log file."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=total is None,
        mininterval=interval,
        maxinterval=max(interval, 10),
        delay=1,
        dynamic_ncols=True,
        disable=not log.shows(logging.INFO),
    )
