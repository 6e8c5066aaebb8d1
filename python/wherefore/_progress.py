"""The bar that shows a run's progress."""

import datetime
import sys
import time
from typing import Any

_WIDTH = 20
_SECONDS_BETWEEN_LOG_LINES = 30.0


class Bar:
    """Rewrites one line of standard error in a terminal or a notebook, and adds a line now and then to a log."""

    def __init__(self) -> None:
        self._rewrites = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._first: tuple[int, float] | None = None
        self._logged = -_SECONDS_BETWEEN_LOG_LINES
        self._shown = 0

    def __call__(self, event: dict[str, Any]) -> None:
        if event["event"] == "epoch":
            self.clear()
            f1 = event["development"]["f1"]
            _write(f"epoch {event['epoch']}  loss {event['loss']:.4f}  development F1 {f1:.3f}\n")
            return
        step, steps, now = event["step"], event["steps"], time.monotonic()
        first, since = self._first = self._first or (step, now)
        line = f"{'#' * (_WIDTH * step // steps):-<{_WIDTH}} {step}/{steps}  loss {event['loss']:.4f}"
        if step > first:
            line += f"  {datetime.timedelta(seconds=round((now - since) / (step - first) * (steps - step)))} left"
        if self._rewrites:
            _write(f"\r{line:<{self._shown}}")
            self._shown = len(line)
        elif now - since >= self._logged + _SECONDS_BETWEEN_LOG_LINES or step == steps:
            self._logged = now - since
            _write(f"{line}\n")

    def clear(self) -> None:
        if self._shown:
            _write(f"\r{'':{self._shown}}\r")
            self._shown = 0


def _write(text: str) -> None:
    if sys.stderr is not None:
        print(text, end="", file=sys.stderr, flush=True)
