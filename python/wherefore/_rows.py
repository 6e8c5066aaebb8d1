"""Rows in memory, as the JSON lines that the engine reads."""

import datetime
import decimal
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, TypeAlias

from . import _native
from .errors import DataError

Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Path | Iterable[Any]
"""A path or the name of a corpus; or dicts, strings, or a DataFrame or a Series of them."""

_IDS = ("id", "original_id", "doc_id")


def path_of(data: Data) -> str | None:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else None


def json_lines(keyword: str, data: Any, column: str | None = None) -> bytes:
    rows = data if isinstance(data, list) else _rows(keyword, data)
    if column is not None:
        rows = (_with_text(_plain(row), column, keyword) for row in rows)
    return _native.json_lines(rows, _plain)


def _rows(keyword: str, data: Any) -> Any:
    if isinstance(data, Mapping | bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        kinds = "a path, or a list or a DataFrame of rows"
        raise DataError(f"`{keyword}` must be {kinds}, not a {type(data).__name__}; put a single row in a list")
    # Iterating over a table gives its columns. These are pandas', Polars' and Arrow's.
    if hasattr(data, "itertuples"):
        return data.to_dict("records")
    for method in ("to_dicts", "to_pylist"):
        if hasattr(data, method):
            return getattr(data, method)()
    return data


def _with_text(row: Any, column: str, keyword: str) -> dict[str, Any]:
    if not isinstance(row, dict) or column not in row:
        raise DataError(f"a row of `{keyword}` has no column `{column}`")
    return {name: row[name] for name in _IDS if name in row} | {"text": row[column]}


def _plain(value: Any) -> object:
    """The nearest thing that JSON has."""
    if value is None or isinstance(value, str | int | float | list | dict):
        return value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | decimal.Decimal | uuid.UUID | PurePath):
        return str(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Mapping) or hasattr(value, "iloc"):
        return dict(value.items())
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, tuple | set | frozenset | range):
        return list(value)
    # This is refused in a field that is read, and does no harm in any other.
    return [{"type": type(value).__name__}]
