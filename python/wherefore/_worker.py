"""Computes on another thread, so that the caller's stays free for Ctrl-C, warnings and callbacks."""

import contextlib
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")
Tell = Callable[[Any], bool]
"""Passes an event on, and says whether to go on."""

_ENDED = object()


def aside(work: Callable[[Tell], Result], on_event: Callable[[Any], None], *, awaits_stop: bool = False) -> Result:
    """An exception here, such as KeyboardInterrupt, asks `work` to stop. It is raised at once, unless `awaits_stop`."""
    events: queue.SimpleQueue[Any] = queue.SimpleQueue()
    stopping, outcome = threading.Event(), Future[Result]()

    def tell(event: Any) -> bool:
        events.put(event)
        return not stopping.is_set()

    def run() -> None:
        try:
            outcome.set_result(work(tell))
        except BaseException as error:
            outcome.set_exception(error)
        events.put(_ENDED)

    threading.Thread(target=run, name="wherefore", daemon=True).start()
    try:
        while (event := events.get()) is not _ENDED:
            on_event(event)
    except BaseException:
        stopping.set()
        # The last events say where the checkpoint is. A second Ctrl-C does not wait for them.
        while awaits_stop and not (outcome.done() and events.empty()) and (event := events.get()) is not _ENDED:
            with contextlib.suppress(Exception):
                on_event(event)
        raise
    return outcome.result()
