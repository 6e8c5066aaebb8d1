"""Rewords the command's messages, which name options and lines, for callers who gave keywords and lists."""

import re

_OPTION = r"(?<![\w-])--(?P<name>[a-z][a-z0-9-]*)"
_PLACEHOLDER = r"(?: \[?<[A-Z]+>\]?)"
# Such as `--device cpu`, '--epochs <N>', --data <DATA>, and the name of a setting that a resumed run has changed.
_MENTIONS = [
    re.compile(rf"`{_OPTION}(?: (?P<value>[^`]+))?`"),
    re.compile(rf"'{_OPTION}{_PLACEHOLDER}?'"),
    re.compile(rf"{_OPTION}{_PLACEHOLDER}"),
    re.compile(r"`(?P<name>[a-z]+(?:-[a-z]+)+)`(?= was )"),
]


def _keyword(mention: re.Match[str]) -> str:
    name, value = mention["name"].replace("-", "_"), mention.groupdict().get("value")
    if value is None:
        return f"`{name}`"
    if value in ("true", "false"):
        return f"`{name}={value.title()}`"
    return f"`{name}={value}`" if re.fullmatch(r"[\d.]+", value) else f'`{name}="{value}"`'


def in_python(message: str) -> str:
    for mention in _MENTIONS:
        message = mention.sub(_keyword, message)
    return message.replace("'<FORMAT>'", "`format`").replace("'<FILE>'", "`data`")


def help_in_python(text: str) -> str:
    """Help names options without quoting them."""
    return re.sub(_OPTION, _keyword, in_python(text))


def with_rows_named(message: str, names: dict[str, str]) -> str:
    """`names` has the keyword whose rows each path holds. Line 3 of such a file is `keyword[2]`."""

    def place(found: re.Match[str]) -> str:
        return names[found[1]] + (f"[{int(found[2]) - 1}]" if found[2] else "")

    return re.sub(rf"({'|'.join(map(re.escape, names))})(?::(\d+))?", place, message) if names else message
