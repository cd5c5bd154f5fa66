"""Recognising credentials: by their shape in text, and by their place in a request."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus, urlsplit

KEY_NAMES = (
    *("api_key", "api-key", "apikey", "apiKey", "API_KEY", "API-Key", "Api-Key", "client_secret", "secret_access_key"),
    *("SECRET_KEY", "SECRET_ACCESS_KEY", "_SECRET", "_TOKEN", "PASSWORD"),
)
"""A random value under such a name is a key. Not a plain `token`: that is as often a page's or a lock's."""

_WORD = r"[A-Za-z0-9_-]"
_KEY = r"[\w.~+/-]{16,}=*"
_SURE_NAME = re.compile(r"authorization$|api.?key|token$|secret|pass(?:w|phrase|code|$)|credential|jwt|auth$", re.I)
_LIKELY_NAME = re.compile(r"(?<!idempotency.)key$|auth(?!or)|signature|^sig$", re.I)
_WORD_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})")
_AFTER_BASE64 = re.compile(r"(?<=[A-Za-z0-9+/]{40})")


def _looks_random(value: str) -> bool:
    """Keys mix letters with digits in long stretches, which words and names in code seldom do."""
    return len(value) >= 16 and any(not (s.isalpha() or s.isdigit()) for s in re.findall(r"[A-Za-z0-9]{8,}", value))


def is_key(value: str) -> bool:
    """For a value under one of `KEY_NAMES`, which can also be a placeholder or a piece of code."""
    return re.fullmatch(_KEY, value) is not None and _looks_random(value)


def _basic_password(encoded: str) -> str | None:
    try:
        user, colon, password = b64decode(encoded).decode().partition(":")
    except ValueError:
        return None
    return (password or user) if colon and (user + password).isprintable() else None


def _starts_a_word(match: re.Match[str]) -> bool:
    return _WORD_START.match(match.string, match.start()) is not None


def _is_no_word_ending(match: re.Match[str]) -> bool:
    """As `sk-ant-` is in "task-ant-colony"."""
    return _starts_a_word(match) or _looks_random(match[0])


def _is_no_base64(match: re.Match[str]) -> bool:
    return _starts_a_word(match) and not _AFTER_BASE64.match(match.string, match.start())


class Shape(NamedTuple):
    pattern: str
    """Where it has a group, the group is the secret."""
    confirms: Callable[[re.Match[str]], object] = _is_no_word_ending


# Each shape is under a literal that it must contain, so that text without any is scanned only once.
SHAPES = {
    "sk-": Shape(
        rf"sk-(?:(?:ant-|proj-|or-v1-|svcacct-){_WORD}{{8,}}"
        rf"|(?:(?<![A-Za-z0-9]sk-)|(?<=\\[nrt]sk-))(?={_WORD}{{0,64}}?[A-Za-z0-9]{{20}}){_WORD}+)"
    ),
    "k_live_": Shape(r"[sr]k_live_[A-Za-z0-9]{16,}"),
    "k_test_": Shape(r"[sr]k_test_[A-Za-z0-9]{16,}"),
    "github_pat_": Shape(r"github_pat_\w{20,}"),
    "glpat-": Shape(rf"glpat-{_WORD}{{20,}}"),
    "AIza": Shape(rf"AIza{_WORD}{{30,}}", _is_no_base64),
    "AKIA": Shape(r"AKIA[A-Z0-9]{16}(?![A-Za-z0-9+])", _is_no_base64),
    "ASIA": Shape(r"ASIA(?![A-Z]{16})[A-Z0-9]{16}(?![A-Za-z0-9+])", _is_no_base64),
    "ya29.": Shape(rf"ya29\.{_WORD}{{20,}}"),
    "eyJ": Shape(rf"eyJ(?<![A-Za-z0-9]{{2}}eyJ){_WORD}{{8,}}+\.eyJ{_WORD}{{8,}}+\.{_WORD}{{8,}}"),
    "PRIVATE KEY-----": Shape(
        r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY-----((?:[\w\s+/=\\:,→]|-(?!----)){40,})",
        lambda match: re.search(r"[A-Za-z0-9+/]{20}", match[1]),
    ),
    "://": Shape(r"://[^\s/:@\"']{0,64}:(?!\d+\?)([^\s/@\[\"'$<{*]{4,256})@", bool),
    **{prefix: Shape(rf"{prefix}[A-Za-z0-9]{{30,}}") for prefix in ("ghp_", "gho_", "ghu_", "ghs_", "ghr_")},
    **{prefix: Shape(rf"{prefix}[A-Za-z0-9]{{30,}}") for prefix in ("hf_", "gsk_", "xai-", "npm_")},
    **{prefix: Shape(rf"{prefix}[A-Za-z0-9-]{{10,}}") for prefix in ("xoxb-", "xoxp-", "xoxa-", "xapp-")},
    "Bearer ": Shape(rf"Bearer ((?=[\w.~+/-]{{0,64}}\d){_KEY})", bool),
    "Basic ": Shape(r"Basic ([A-Za-z0-9+/]{8,}=*)", lambda match: _basic_password(match[1])),
    **{
        name: Shape(rf"{name}[\\\"' ]{{0,4}}[:= ][\\\"' ]{{0,4}}({_KEY})", lambda match: is_key(match[1]))
        for name in KEY_NAMES
    },
}


class Credential(NamedTuple):
    value: str
    distinctive: bool
    """If not, as with `sk-1234` or `not-needed`, it can also turn up as ordinary text."""


@lru_cache(maxsize=512)
def names_a_secret(name: str) -> bool:
    return bool(_SURE_NAME.search(name) or _LIKELY_NAME.search(name))


def in_field(name: str, value: str) -> Iterator[Credential]:
    """Under a name that leaves room for doubt, such as a cookie's, the value must look like a key itself."""
    scheme, _, value = value.strip().rpartition(" ")
    if scheme.lower() == "basic" and (password := _basic_password(value)):
        yield from in_field("password", password)
    if len(value) < (8 if value.isalpha() else 4) or value.startswith("[secret:"):
        return
    if _SURE_NAME.search(name):
        yield Credential(value, len(value) >= (16 if re.fullmatch(r"[a-z_-]+|\d+", value) else 8))
    elif len(value) >= 8:
        yield Credential(value, _looks_random(value) or re.fullmatch(r"[\w.~+=-]{16,}", value) is not None)


def in_request(url: str, headers: Mapping[str, str]) -> Iterator[Credential]:
    for name, value in headers.items():
        if name == "cookie":
            for pair in value.split(";"):
                yield from in_field(*pair.partition("=")[::2])
        elif names_a_secret(name):
            yield from in_field(name, value)
    if "?" in url or "@" in url:
        for value in in_url(url):
            yield from in_field("secret", value)


def in_url(url: str) -> list[str]:
    """Each as it is spelled there, and decoded."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return []
    login = parts.password or parts.username or ""
    values = [login, unquote(login)]
    for name, _, value in (pair.partition("=") for pair in parts.query.split("&")):
        if names_a_secret(name):
            values += [value, unquote_plus(value)]
    return [value for value in dict.fromkeys(values) if value]
