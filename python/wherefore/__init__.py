"""Trains and runs models of cause and effect in text, on one NVIDIA GPU or on the CPU.

    import wherefore

    wherefore.train("spans", data="causal-news", encoder="FacebookAI/roberta-base", out="spans-run")
    wherefore.Model("spans-run").predict(["Sales fell due to weak demand."])

Keywords are the command's options, with `_` for `-`; `options` lists them.
"""

from ._commands import convert, doctor, evaluate, export_encoder, options, sample, train
from ._model import Model
from ._native import VERSION
from ._predictions import Prediction, Predictions
from .errors import (
    DataError,
    DeviceError,
    DownloadError,
    Error,
    FileError,
    MissingFileError,
    Note,
    NumericalError,
    PredictionError,
    SettingsError,
)

__version__ = VERSION

__all__ = [
    "DataError",
    "DeviceError",
    "DownloadError",
    "Error",
    "FileError",
    "MissingFileError",
    "Model",
    "Note",
    "NumericalError",
    "Prediction",
    "PredictionError",
    "Predictions",
    "SettingsError",
    "convert",
    "doctor",
    "evaluate",
    "export_encoder",
    "options",
    "sample",
    "train",
]
