"""Keep credentials out of files and messages, by putting a digest in the place of each.

A credential is recognized by its shape, as in a URL; by the name of its setting; or by the name of
an environment variable that holds it. One that a setting has held is then hidden wherever it turns
up, such as in what a run prints. The settings themselves keep the real values.
"""

import hashlib
import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, unquote

_DIGEST = r"<#[0-9a-f]{12}>"

_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASS(WORD|WD)?|CREDENTIALS?|AUTH)(_|$)", re.I)
_SURE_NAME = re.compile(
    r"(pass_?(word|wd|phrase)|(?<![a-z])pwd?|authorization"
    r"|(api|access|account|auth|client|private|secret)[_-]?(key|token|secret))s?$",
    re.I,
)
_LIKELY_NAME = re.compile(
    r"((?<![a-z])(key|pass|auth|sig)|token|secret|credential|signature)s?$", re.I
)
"""These also name ordinary settings, such as `pad_token` and `sort_key`, so the value decides."""
_WORD = re.compile(r"[a-z_]{,15}")
_ORDINARY_VALUE = re.compile(rf"[<\[].*[>\]]|{_WORD.pattern}")

_HOST = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::\d*)?(?:[/?#\s'\",;)]|$)"
_USER = r"(?P<user>[^\s:/'\"]{0,2000})"
_PASSWORD = r"(?P<secret>(?:(?!://)[^\s\"]){0,2000})"
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,60})"
_SHAPES_IN_TEXT = (
    re.compile(rf"://(?!{_HOST}){_USER}(?::{_PASSWORD})?@(?={_HOST})"),
    re.compile(r"(?<![\w./-])[\w.-]{1,60}:(?P<secret>[^\s/'\"]{1,200})@(?=tcp\(|[\w.-]+:\d+/)"),
    re.compile(rf"[?&;]{_NAME}=(?P<secret>(?:{_DIGEST}|[^\s&;#'\"])+)"),
    re.compile(rf"{_NAME}['\"]?\]? ?[:=] ?(?P<quote>['\"])(?P<secret>[^\n]+?)(?P=quote)"),
    re.compile(r"\bBearer (?P<secret>[\w.~+/=-]{16,})"),
)
"""A URL's user info, the same without a scheme, a query, a quoted assignment and a header."""
_SHAPES_IN_VALUES = (
    re.compile(rf"{_NAME}=\{{(?P<secret>[^}}]+)\}}"),
    re.compile(rf"{_NAME} ?= ?(?P<secret>[^\s&;'\"]+)"),
    re.compile(r"(?<!\S)--(?P<name>[\w-]{1,60}) (?P<secret>[^\s'\"-]\S*)"),
    re.compile(r"(?m)^[ -]*(?P<name>[\w.-]{1,60}): +(?P<secret>[^\s'\"#]\S*)(?= *(#.*)?$)"),
    *_SHAPES_IN_TEXT,
)
"""Connection strings, command lines and YAML. In source code, these would match expressions."""
_PLACEHOLDER = re.compile(r"\{.*\}|%s|\$[{(].*|\$[A-Z_]+|null|\?\?\?")

_known: set[str] = set()
_by_digest: dict[str, str] = {}


class HoldsSettings:
    """Makes the credentials among its attributes known to any process that it is sent to."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        note_secrets(state)


def note_secrets(value: object, name: str = "", *, is_code: bool = False) -> bool:
    """Hide the credentials in a setting from now on, and say whether it has any."""
    found = secrets_in(value, name, is_code=is_code)
    for secret in found:
        _known.update((secret, unquote(secret), quote(secret, safe="", errors="replace")))
        _known.add(repr(secret)[1:-1])
    return bool(found)


def secrets_in(value: object, name: str = "", *, is_code: bool = False) -> set[str]:
    shapes = _SHAPES_IN_TEXT if is_code else _SHAPES_IN_VALUES
    return {one for own, text in _texts(name, value) for one in _secrets_of(own, text, shapes)}


def without_secrets(text: str) -> str:
    """For any text, such as a traceback or source code."""
    return _without_shapes(without_known_secrets(text), _SHAPES_IN_TEXT)


def without_known_secrets(text: str) -> str:
    """For text that holds a library's script, in which much looks like a credential."""
    named = (os.environ[name] for name in os.environ if _VARIABLE.search(name))
    pattern = _pattern(frozenset((*_known, *filter(_is_telltale, named))))
    return pattern.sub(lambda match: _digest(match[0]), text)


def hidden(content: Any, name: str = "") -> Any:
    """Return settings, or a name made of them, as they may be stored. `content` is like JSON."""
    if isinstance(content, dict):
        return {hidden(key): hidden(value, key) for key, value in content.items()}
    if isinstance(content, list):
        return [hidden(item, name) for item in content]
    if not isinstance(content, str):
        return content
    if _is_named_secret(name, content):
        return _digest(content)
    if _WORD.fullmatch(content) and not (name and _is_telltale(content)):
        return content  # "baseline" stays a method, even if it is somebody's password too
    return _without_shapes(without_known_secrets(content), _SHAPES_IN_VALUES)


def revealed(content: Any) -> Any:
    """Put back what this process has hidden. `content` is like JSON."""
    if isinstance(content, dict):
        return {revealed(key): revealed(value) for key, value in content.items()}
    if isinstance(content, list):
        return list(map(revealed, content))
    if not isinstance(content, str):
        return content
    return re.sub(_DIGEST, lambda digest: _by_digest.get(digest[0], digest[0]), content)


def stands_for(stored: str, text: str) -> bool:
    """Whether `stored` is `text` with any of its parts hidden, by whichever process."""
    before, *rest = re.split(f"({_DIGEST})", stored, maxsplit=1)
    if not rest or not text.startswith(before):
        return stored == text
    (digest, after), text = rest, text.removeprefix(before)
    ends = (end for end in range(1, len(text) + 1) if text.startswith(after[:1].strip("<"), end))
    end = next((end for end in ends if digest in (placeholder_for(text[:end]), text[:end])), None)
    return end is not None and stands_for(after, text[end:])


def _texts(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield each text in a value, with the name that it has there."""
    if isinstance(value, str | os.PathLike):
        yield name, str(value)
    elif depth > 8 or isinstance(value, type):
        return
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(str(key), item, depth + 1)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _texts(name, item, depth + 1)
    elif is_dataclass(value) or isinstance(value, HoldsSettings | SimpleNamespace | Namespace):
        yield from _texts(name, getattr(value, "__dict__", {}), depth + 1)


@lru_cache(maxsize=4096)  # a study repeats its texts in every arm
def _secrets_of(name: str, text: str, shapes: tuple[re.Pattern[str], ...]) -> list[str]:
    found = [text] if _is_named_secret(name, text) else []

    def note(secret: str) -> str:
        found.append(secret)
        return placeholder_for(secret)

    _without_shapes(text, shapes, note)
    return found


def _without_shapes(
    text: str, shapes: tuple[re.Pattern[str], ...], hide: Callable[[str], str] | None = None
) -> str:
    def without_its_secrets(match: re.Match[str]) -> str:
        parts, result = match.groupdict(), match[0]
        if "name" in parts and not _is_named_secret(parts["name"], parts["secret"]):
            return result
        for group in ("secret", "user"):  # from right to left, so that the places hold
            secret = parts.get(group)
            if secret and "<#" not in secret and not _PLACEHOLDER.fullmatch(secret):
                start, end = (place - match.start() for place in match.span(group))
                # Beside a password, a user's name is no secret outside of the URL.
                is_a_name = group == "user" and parts["secret"] and len(secret) < 16
                digest = hide(secret) if hide and not is_a_name else _digest(secret)
                result = result[:start] + digest + result[end:]
        return result

    for shape in shapes:
        text = shape.sub(without_its_secrets, text)
    return text


def _is_named_secret(name: str, text: str) -> bool:
    if not text or "<#" in text:
        return False
    is_likely = _LIKELY_NAME.search(name) and not _ORDINARY_VALUE.fullmatch(text)
    return bool(_SURE_NAME.search(name) or (is_likely and _is_telltale(text)))


def _is_telltale(text: str) -> bool:
    """A short word could as well be a setting's value, such as "baseline"."""
    return len(text) >= (16 if text.isalpha() else 8)


@lru_cache(maxsize=8)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    """The shorter a secret is, the more often the same characters mean something else."""
    choices = [_DIGEST]
    for secret in sorted(secrets, key=len, reverse=True):
        if _is_telltale(secret):
            choices.append(re.escape(secret))
        elif len(secret) >= 6 and not secret.isdigit():
            choices.append(rf"(?<!\w){re.escape(secret)}(?!\w|://)")
        elif len(secret) >= 4:
            choices.append(rf"(?<=['\"]){re.escape(secret)}(?=['\"])")
    return re.compile("|".join(choices))


def _digest(secret: str) -> str:
    if re.fullmatch(_DIGEST, secret):
        return secret
    _by_digest[digest := placeholder_for(secret)] = secret
    return digest


def placeholder_for(secret: str) -> str:
    """What is stored in the place of a hidden value."""
    return f"<#{hashlib.sha256(secret.encode(errors='backslashreplace')).hexdigest()[:12]}>"
