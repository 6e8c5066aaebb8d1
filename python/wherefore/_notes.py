"""Notes as warnings that point at the caller's own line."""

import sys
import warnings
from types import FrameType

from ._wording import in_python, with_rows_named
from .errors import Note


def warn(note: str, names: dict[str, str]) -> None:
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(with_rows_named(in_python(note), names), Note, stacklevel=level)
