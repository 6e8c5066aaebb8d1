"""A trained model on a device."""

import json
import os
from typing import Any, Literal

from . import _native
from ._commands import Option, evaluate, export_encoder
from ._notes import warn
from ._predictions import Prediction, Predictions
from ._rows import Data, Path, json_lines, path_of
from ._wording import in_python
from ._worker import aside
from .errors import _FORK_ADVICE, DataError, DeviceError, MissingFileError, PredictionError, SettingsError

# So little is answered on the caller's thread, sooner than another could start.
_BRIEF_BYTES = 1 << 12
_NOTES_SHOWN = 10
_IN_MEMORY = {"<text>": "items"}


class Model:
    """The model that training saved in `folder`.

    It computes on the GPU if there is one, and without the GIL. Any number of threads may share it. A process that
    gets it by a fork or a pickle opens the folder again.
    """

    def __init__(
        self,
        folder: Path,
        *,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        precision: Literal["bf16", "f32", "int8"] | None = None,
        threads: int | None = None,
        gpu: int | None = None,
    ) -> None:
        self.folder = os.path.abspath(folder)
        given: dict[str, Option] = {"device": device, "precision": precision, "threads": threads, "gpu": gpu}
        self._options = {name: value for name, value in given.items() if value is not None}
        self._weights = self._weights_now()
        self._opened = {os.getpid(): self._open()}

    @property
    def task(self) -> str:
        """One of "spans", "pairs", "conditional" and "direction"."""
        return self._here().task

    @property
    def device(self) -> str:
        """The name of the GPU or the CPU that it runs on."""
        return self._here().device

    @property
    def precision(self) -> str:
        """The precision that it computes in."""
        return self._here().precision

    def predict(
        self,
        items: Data,
        *,
        column: str | None = None,
        conditions: "Model | Path | None" = None,
        encoding: str | None = None,
        errors: Literal["raise", "keep"] = "raise",
    ) -> Predictions:
        """A dict for each item, in order, with the fields that `wherefore predict` prints.

        `items` are dicts with the fields of a line, strings where raw text is enough, a DataFrame, or the path of a
        file. A string on its own is a path. An item without an `id` gets its place, counting from 1.

        `column` names the column of raw text, and `encoding` a file's encoding. A pairs model also asks the
        conditional model of `conditions` about each pair.

        If any item cannot be answered, a `PredictionError` is raised that holds all the other answers. With
        `errors="keep"`, such an item gets a dict with its `line` and its `error` instead.
        """
        if errors not in ("raise", "keep"):
            raise SettingsError(f'`errors` is {errors!r}, but must be "raise" or "keep"')
        native, path, predictions = self._here(), path_of(items), Predictions()
        if conditions is not None and not isinstance(conditions, Model):
            conditions = Model(conditions, **self._options)  # type: ignore[arg-type]
        conditional = None if conditions is None else conditions._here()
        source: bytes | str | None = path
        if source is None:
            if column is not None and native.task not in ("spans", "pairs"):
                raise SettingsError(f"`column` is for models of raw text, and this is a {native.task} model")
            source, column = json_lines("items", items, column), None
            if not source:
                return predictions
        arguments = (source, column, encoding, conditional, Prediction, predictions)
        try:
            if path is None and len(source) <= _BRIEF_BYTES:
                notes, failures = native.predict(*arguments, None)
            else:
                notes, failures = aside(lambda tell: native.predict(*arguments, tell), lambda _: None)
        except OSError:
            if isinstance(items, str) and not os.path.exists(items):
                advice = "a string on its own is a path, so put a text in a list"
                raise MissingFileError(f"there is no file {items[:200]!r}; {advice}") from None
            raise
        if notes:
            _warn_of(notes)
        if failures:
            _refuse(predictions, failures, path, raises=errors == "raise")
        return predictions

    def evaluate(self, data: Data, **options: Option) -> dict[str, Any]:
        """Scores it on labelled rows that it has not seen, as `wherefore eval` does."""
        self._require_unchanged()
        return evaluate(self.folder, data, **(self._options | options))

    def export_encoder(self, out: Path) -> None:
        """Writes its encoder and tokenizer to a new folder, which transformers' `AutoModel` opens."""
        self._require_unchanged()
        export_encoder(self.folder, out)

    def __repr__(self) -> str:
        return f"<wherefore.Model {self.task} in {self.folder!r}, on {self.device}, {self.precision}>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": {}}

    def _open(self) -> _native.Model:
        return _native.Model(self.folder, json.dumps(self._options, default=str))

    def _here(self) -> _native.Model:
        """A fork copies a model without its threads, so each process opens its own."""
        process = os.getpid()
        if process not in self._opened:
            if any(inherited.is_on_gpu for inherited in self._opened.values()):
                raise DeviceError(f"this model was opened on a GPU by the parent process, and {_FORK_ADVICE}")
            self._require_unchanged()
            self._opened.setdefault(process, self._open())
        return self._opened[process]

    def _weights_now(self) -> tuple[int, int] | None:
        try:
            found = os.stat(os.path.join(self.folder, "model.safetensors"))
        except OSError:
            return None
        return found.st_size, found.st_mtime_ns

    def _require_unchanged(self) -> None:
        if self._weights_now() != self._weights:
            raise DataError(f"{self.folder}: the model there has been replaced or removed since this one was opened")


def _warn_of(notes: list[str]) -> None:
    """Each batch of a long call may have the same to say, in other numbers."""
    distinct = list(dict.fromkeys(notes))
    for note in distinct[:_NOTES_SHOWN]:
        warn(note, _IN_MEMORY)
    if len(distinct) > _NOTES_SHOWN:
        warn(f"there were {len(distinct) - _NOTES_SHOWN} more notes, on later items", {})


def _refuse(predictions: Predictions, failures: list[int], path: str | None, *, raises: bool) -> None:
    for index in failures:
        predictions[index]["error"] = in_python(predictions[index]["error"])
    if raises:
        line, cause = (predictions[failures[0]][field] for field in ("line", "error"))
        place = f"items[{line - 1}]" if path is None else f"{path}:{line}"
        count = f"{len(failures)} of {len(predictions)} items could not be answered"
        error = PredictionError(f'{place}: {cause} ({count}; `errors="keep"` gives the others)')
        error.path, error.line, error.predictions = path, line, list(predictions)
        raise error
