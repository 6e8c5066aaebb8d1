"""The commands as functions. The engine parses their keywords as it does a command line."""

import numbers
import os
import tempfile
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from . import _native
from ._notes import warn
from ._progress import Bar
from ._rows import Data, Path, json_lines, path_of
from ._wording import help_in_python, with_rows_named
from ._worker import aside
from .errors import Error, SettingsError

Task: TypeAlias = Literal["spans", "pairs", "conditional", "direction"]
Option: TypeAlias = Path | int | float | bool | None
Event: TypeAlias = dict[str, Any]

_COMMANDS = {"evaluate": "eval", "convert": "convert", "sample": "sample", "doctor": "doctor"}
_BYTE_ORDER_MARK = "\ufeff".encode()


def train(
    task: Task,
    data: Data | None = None,
    *,
    out: Path | None = None,
    dev: Data | None = None,
    test: Data | None = None,
    progress: bool | Callable[[Event], object] = True,
    **options: Option,
) -> dict[str, Any]:
    """Trains a model, tests it and saves it in `out`, as `wherefore train` does. Gives its `metrics.json`.

    `options` are the command's, such as `encoder`, `epochs` and `max_steps`; `wherefore.options(task)` lists them.

    `progress` is a bar, nothing, or a function that is called on this thread with a dict. Its `event` is "progress"
    (`step`, `steps`, `epoch`, `loss`, `samples_per_second`) or "epoch" (`epoch`, `loss`, `development`).

    Ctrl-C, or an exception from that function, is raised once a checkpoint is written. `resume=True` goes on from it.
    """
    bar = Bar()
    show = progress if callable(progress) else bar if progress else None

    def on_event(event: Event) -> None:
        if "note" in event:
            bar.clear()
        for kind in ("progress", "epoch"):
            if show and kind in event:
                show({"event": kind, **event[kind]})

    rows = {"data": data, "dev": dev, "test": test}
    try:
        metrics: dict[str, Any] = _call(["train", task], [], rows, {"out": out, **options}, on_event)
    finally:
        bar.clear()
    return metrics


def evaluate(folder: Path, data: Data, **options: Option) -> dict[str, Any]:
    """Scores the model in `folder` on labelled rows that it has not seen, as `wherefore eval` does."""
    scores: dict[str, Any] = _call(["eval"], [os.fspath(folder), None], {"data": data}, options)
    return scores


def convert(format: str, data: Data, *, out: Path, **options: Option) -> dict[str, int]:
    """Converts a corpus, as `wherefore convert` does. Gives the numbers of rows `written` and `skipped`."""
    counts: dict[str, int] = _call(["convert"], [format, None], {"data": data}, {"out": out, **options})
    return counts


def sample(data: Data, *, out: Path, **options: Option) -> dict[str, int]:
    """Makes samples from documents, as `wherefore sample` does. Gives the number `written`."""
    counts: dict[str, int] = _call(["sample"], [None], {"data": data}, {"out": out, **options})
    return counts


def export_encoder(folder: Path, out: Path) -> None:
    """Writes a trained model's encoder and tokenizer to a new folder, which transformers' `AutoModel` opens."""
    _call(["export"], [os.fspath(folder)], {}, {"out": out})


def doctor(gpu: int | None = None) -> dict[str, Any]:
    """The GPU, NVRTC and CPU that were found. `problem` says why a GPU cannot be used, or is None."""
    findings: dict[str, Any] = _call(["doctor"], [], {}, {"gpu": gpu})
    return findings


def options(of: Task | Literal["evaluate", "convert", "sample"]) -> dict[str, str]:
    """Each keyword that training a task, or another function, takes, with its help and its default."""
    names = [_COMMANDS[of]] if of in _COMMANDS else ["train", of]
    return {name.replace("-", "_"): help_in_python(text) for name, text in _native.options(names)}


def _call(
    names: list[str],
    operands: list[str | None],
    rows: dict[str, Data | None],
    options: dict[str, Option],
    on_event: Callable[[Event], None] = lambda _: None,
) -> Any:
    """The path of `rows["data"]` takes the place of None among the operands. Without one, all the rows are options."""
    with tempfile.TemporaryDirectory(prefix="wherefore-") as scratch:
        paths, in_memory = _on_disk(rows, scratch)
        words = [paths.pop("data", "") if operand is None else operand for operand in operands]
        given = [_spelled(name, value) for name, value in (options | paths).items() if value is not None]

        def handle(event: Event) -> None:
            on_event(event)
            if "note" in event:
                warn(event["note"], in_memory)

        try:
            return aside(
                lambda tell: _native.call(names, words, given, scratch, tell), handle, awaits_stop=names[0] == "train"
            )
        except Error as error:
            error.args = (with_rows_named(str(error), in_memory),)
            error.path = None if error.path in in_memory else error.path
            raise


def _on_disk(rows: dict[str, Data | None], scratch: str) -> tuple[dict[str, str], dict[str, str]]:
    """The path of each keyword's data, and the keyword of each file that had to be written."""
    paths, in_memory = {}, {}
    for keyword, data in rows.items():
        if data is None:
            continue
        path = path_of(data)
        if path is None:
            path = os.path.join(scratch, f"{keyword}.jsonl")
            with open(path, "wb") as file:
                # The mark keeps `encoding`, which is meant for other files, from applying to this one.
                file.write(_BYTE_ORDER_MARK + json_lines(keyword, data))
            in_memory[path] = keyword
        paths[keyword] = path
    return paths, in_memory


def _spelled(keyword: str, value: object) -> tuple[str, bool | str]:
    name = keyword.replace("_", "-")
    if isinstance(value, bool):
        return name, value
    if isinstance(value, str | os.PathLike):
        return name, os.fspath(value)
    if isinstance(value, numbers.Real):
        return name, str(value)
    raise SettingsError(f"`{keyword}` must be a string, a path, a number or a bool, not a {type(value).__name__}")
