from collections.abc import Callable, Iterable
from typing import Any, final

__all__ = ["VERSION", "Batch", "Model", "call", "json_lines", "main", "options"]

VERSION: str

@final
class Batch:
    def explain(self, index: int) -> list[tuple[str, str]]:
        """The emphasis and the text of each piece of a line's explanation."""

@final
class Model:
    def __new__(cls, folder: str, options: str) -> Model:
        """`options` are the device's, as a JSON object."""
    @property
    def task(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def precision(self) -> str: ...
    @property
    def is_on_gpu(self) -> bool: ...
    def predict(
        self,
        source: bytes | str,
        column: str | None,
        encoding: str | None,
        conditions: Model | None,
        prediction_class: type,
        predictions: list[Any],
        tell: Callable[[None], bool] | None,
    ) -> tuple[list[str], list[int]]:
        """Appends to `predictions` for JSON lines or a path, and gives the notes and the places of the errors.

        `tell` is called after each batch, and says whether to go on.
        """

def json_lines(rows: Iterable[object], plain: Callable[[Any], object]) -> bytes:
    """A JSON line for each row. `plain` turns any other type into one of JSON's."""

def call(
    names: list[str],
    operands: list[str],
    options: list[tuple[str, bool | str]],
    scratch: str | None,
    tell: Callable[[dict[str, Any]], bool],
) -> Any:
    """Runs a command, and gives its result. `tell` gets each event, and says whether to go on."""

def options(names: list[str]) -> list[tuple[str, str]]:
    """The long name and the help of each option of a command."""

def main(words: list[str]) -> int:
    """Runs a command line, and gives the exit status."""
