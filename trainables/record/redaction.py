"""Keep home paths, and values that are not in a user's source, out of files and messages."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from groksweep.trainables.credentials import placeholder_for

_HOME = re.compile(r"(?<![\w./~-])(/home/[\w.@-]+|/Users/[\w.@-]+|/root)(?![\w.-])")
_TRACEBACK_FOLDER = re.compile(r"(File (?:\\?\"|&#34;))/[^\"&\n]*/")
_LITERAL = re.compile(
    r"""<(?:\w+ |\#)?[0-9a-f]{12,16}>  # a digest already
    | (?P<literal> b?'(?:[^'\\]|\\.)*' | b?"(?:[^"\\]|\\.)*"
                 | (?<![\w.\[]) \d[\d.]*(?:e[-+]?\d+)? )""",
    re.X,
)


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def in_every_text(change: Callable[[str], str], content: Any) -> Any:
    """Change the strings among the values of what came from JSON."""
    if isinstance(content, dict):
        return {key: in_every_text(change, value) for key, value in content.items()}
    if isinstance(content, list):
        return [in_every_text(change, item) for item in content]
    return change(content) if isinstance(content, str) else content


def without_home(text: str) -> str:
    """Also of another machine, since results are fetched from clusters."""
    text = _TRACEBACK_FOLDER.sub(r"\1", text)
    if len((home := Path.home()).parts) > 1:
        text = re.sub(rf"(?<![\w./~-]){re.escape(str(home))}(?![\w.-])", "~", text)
    return _HOME.sub("~", text)


def masked(code: str, is_shown: Callable[[str], bool] = lambda literal: False) -> str:
    """Put digests in the place of the values in the lines `name = value` of a text of code."""

    def mask(match: re.Match[str]) -> str:
        literal = match["literal"]
        return placeholder_for(literal) if literal and not is_shown(literal) else match[0]

    return "\n".join(
        line if line.startswith((" ", "def ", "@")) else _LITERAL.sub(mask, line)
        for line in code.split("\n")
    )
