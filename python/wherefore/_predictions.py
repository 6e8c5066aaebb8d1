"""Predictions, which are dicts that a notebook can show."""

import html
from typing import Any

from . import _native

_SHOWN = 20
_STYLES = {
    "heading": "font-weight:bold",
    "cause": "background:#b8e6f5;color:#000",
    "effect": "background:#f7c9e8;color:#000",
    "condition": "background:#fbe7a1;color:#000",
}


class Prediction(dict[str, Any]):
    """The fields of a line that `wherefore predict` prints. A notebook shows it with its parts highlighted."""

    __slots__ = ("_batch", "_index")
    _batch: _native.Batch
    _index: int

    def explain(self) -> str:
        """What `wherefore predict --explain` shows."""
        return "".join(text for _, text in self._batch.explain(self._index))

    def _repr_html_(self) -> str:
        pieces = "".join(_marked(*piece) for piece in self._batch.explain(self._index))
        return f'<pre style="white-space:pre-wrap">{pieces}</pre>'

    def __reduce__(self) -> tuple[Any, ...]:
        # What explains it cannot leave this process.
        return dict, (dict(self),)


class Predictions(list[Prediction]):
    """A prediction for each item, in order. A notebook shows the first twenty."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        shown = "".join(one._repr_html_() for one in self[:_SHOWN] if isinstance(one, Prediction))
        return shown + (f"<p>and {len(self) - _SHOWN:,} more</p>" if len(self) > _SHOWN else "")

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _marked(emphasis: str, text: str) -> str:
    text = html.escape(text)
    return f'<span class="{emphasis}" style="{_STYLES[emphasis]}">{text}</span>' if emphasis in _STYLES else text
