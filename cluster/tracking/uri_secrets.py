"""Keep a tracking URI's secrets out of what is shown.

Its user name, its password and its query all count as secret: each is used to carry tokens.
"""

import re
from urllib.parse import quote, unquote, unquote_plus

_SCHEME = r"[A-Za-z][\w+.-]*://"
_HOST = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::[0-9]*)?(?:[/?#]|\Z)"
_TELLTALE = 4
"""So many characters of a secret in a row are taken for a quotation of it."""


def escaped(uri: str) -> str:
    """Percent-encode the credentials, so that no library takes a piece of them for the host."""
    if uri.startswith("sqlite:///"):
        file, mark, query = uri.partition("?")
        return file + mark + _without_spaces(query)
    # What reads as a host does end the credentials: a path or a query may hold "@" too.
    if match := re.match(rf"({_SCHEME})(?!{_HOST})(.*?)(?=@{_HOST})", uri, re.DOTALL):
        credentials = quote(match[2], safe="%:", errors="surrogateescape")
        uri = match[1] + credentials + uri[match.end() :]
    return _without_spaces(uri)


def without_password(text: str) -> str:
    """Take the credentials and the query out of each URI in `text`. They have to be `escaped`."""
    uris = rf"sqlite:///[^?]*\?\S*|{_SCHEME}\S+"  # only a file's path may hold a space
    return re.sub(uris, lambda uri: _public_and_secret(uri[0])[0], text)


def without_secrets_of(uri: str | None, text: str) -> str:
    """Blank each word of a library's error that quotes a secret of `uri`.

    They quote it in pieces, in lower case, encoded, decoded or cut short.
    """
    secrets = _public_and_secret(uri)[1] if uri else []
    forms = {form for secret in secrets for form in _readings(secret)}
    stretches = {stretch for form in forms for stretch in _stretches(form)}
    pieces = {piece for form in forms for piece in (*form.split(), *_words(form))}

    if not all(form.isascii() for form in forms):
        stretches.add("xn--")  # begins such a piece, where it was taken for a host

    def is_telling(word: str) -> bool:
        return any(
            stretches & _stretches(form) or pieces & {form.strip("'\"(),."), *_words(form)}
            for form in _readings(word)
        )

    return re.sub(r"\S+", lambda word: "***" if is_telling(word[0]) else word[0], text)


def cause_of(error: Exception, uri: str | None) -> str:
    """The start of a library's error, without the secrets of `uri`."""
    return without_secrets_of(uri, str(error).strip() or repr(error)).split("\n")[0][:300]


def _public_and_secret(uri: str) -> tuple[str, list[str]]:
    """Where a URI can be read in two ways, whatever is secret in either of them is secret."""
    scheme = match[0] if (match := re.match(_SCHEME, uri)) else ""
    rest = uri.removeprefix(scheme)
    is_file = uri.startswith("sqlite:///")
    start = 0 if is_file else rest.rfind("@") + 1
    end = len(re.split(r"\?" if is_file else "[?#;&]", rest)[0])
    values = re.sub(r"^.\w+=", "", rest[end:])  # only the first name is surely no part of a value
    return scheme + (rest[start:end] or "***"), [rest[:start].removesuffix("@"), values]


def _without_spaces(text: str) -> str:
    return re.sub(r"\s", lambda space: quote(space[0]), text)


def _readings(text: str) -> set[str]:
    decoded = unquote(text)
    return {form.casefold() for form in (text, decoded, unquote_plus(text), ascii(decoded)[1:-1])}


def _stretches(text: str) -> set[str]:
    return {text[start : start + _TELLTALE] for start in range(len(text) - _TELLTALE + 1)}


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)
