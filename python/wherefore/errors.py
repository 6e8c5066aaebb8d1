"""What goes wrong, and what the user should know."""

import errno
import os
from typing import Any

from ._wording import in_python

_IMPORTED_IN = os.getpid()
_FORK_ADVICE = 'CUDA does not survive a fork: start processes with `multiprocessing.get_context("spawn")`'


class Note(UserWarning):
    """Something that the user should know, such as that a text was too long for the encoder."""


class Error(Exception):
    """The base of every exception that wherefore raises."""

    path: str | None = None
    """The file that it is about, if it is about one."""
    line: int | None = None
    """The line of that file, or the row in memory, counting from 1."""


class DataError(Error, ValueError):
    """A row, a file or a model's folder is wrong."""


class PredictionError(DataError):
    """Some items could not be answered."""

    predictions: list[dict[str, Any]]
    """The answers to the others, and in each one's place a dict with its `line` and its `error`."""


class SettingsError(Error, ValueError):
    """A keyword is unknown or out of range, or contradicts another."""


class FileError(Error, OSError):
    """The system refused to read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no such file."""


class DeviceError(Error, RuntimeError):
    """The GPU cannot be used, or there is too little memory."""


class NumericalError(Error, ArithmeticError):
    """A loss or an output is not finite."""


class DownloadError(Error, OSError):
    """A checkpoint or a corpus could not be fetched."""


_BY_EXIT_STATUS: dict[int, type[Error]] = {
    1: DataError,
    2: SettingsError,
    3: FileError,
    4: DeviceError,
    5: NumericalError,
    6: DownloadError,
}


def _from_native(status: int, message: str, number: int | None, path: str | None, line: int | None) -> Error:
    kind = MissingFileError if number == errno.ENOENT else _BY_EXIT_STATUS.get(status, Error)
    if kind is DeviceError and "GPU" in message and os.getpid() != _IMPORTED_IN:
        message = f"{message}. If the parent process has used the GPU, {_FORK_ADVICE}"
    error = kind(in_python(message))
    error.path, error.line = path, line
    if isinstance(error, OSError):
        error.errno = number
    return error
