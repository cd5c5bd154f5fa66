"""Masking credentials before anything is kept."""

import contextlib
import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl, unquote, urlsplit

from ahocorasick_rs import BytesAhoCorasick

T = TypeVar("T")

_WORD = r"[A-Za-z0-9_-]"
# Each shape of key under the literal that it must contain: text without any literal is scanned only once.
# Where a pattern has a group, the group is the secret.
_SHAPES = {
    "sk-": rf"sk-(?:(?:ant-|proj-|or-v1-|svcacct-){_WORD}{{8,}}"
    rf"|(?:(?<![A-Za-z0-9]sk-)|(?<=\\[nrt]sk-))(?={_WORD}{{0,64}}?[A-Za-z0-9]{{20}}){_WORD}+)",
    "k_live_": r"[sr]k_live_[A-Za-z0-9]{16,}",
    "k_test_": r"[sr]k_test_[A-Za-z0-9]{16,}",
    "github_pat_": r"github_pat_\w{20,}",
    "glpat-": rf"glpat-{_WORD}{{20,}}",
    "AIza": rf"AIza{_WORD}{{30,}}",
    "ya29.": rf"ya29\.{_WORD}{{20,}}",
    "eyJ": rf"eyJ(?<![A-Za-z0-9]{{2}}eyJ){_WORD}{{8,}}+\.eyJ{_WORD}{{8,}}+\.{_WORD}{{8,}}",
    "PRIVATE KEY-----": r"PRIVATE KEY-----((?:[\w\s+/=\\:,]|-(?!----)){40,})",
    "://": r"://[^\s/:@\"']{0,64}:([^\s/@\[\"'$<{*]{4,256})@",
    **{prefix: rf"{prefix}[A-Za-z0-9]{{30,}}" for prefix in ("ghp_", "gho_", "ghu_", "ghs_", "ghr_")},
    **{prefix: rf"{prefix}[A-Za-z0-9]{{30,}}" for prefix in ("hf_", "gsk_", "xai-", "npm_")},
    **{prefix: rf"{prefix}[A-Za-z0-9-]{{10,}}" for prefix in ("xoxb-", "xoxp-", "xoxa-", "xapp-")},
    **{prefix: rf"{prefix}[A-Z0-9]{{16}}(?![A-Za-z0-9+/])" for prefix in ("AKIA", "ASIA")},
    **{name: rf"{name}[\\\"' :=]{{1,8}}([A-Za-z0-9+/]{{40}})" for name in ("secret_access_key", "SECRET_ACCESS_KEY")},
    "Bearer ": r"Bearer ((?=[\w.~+/-]{0,64}\d)[\w.~+/-]{16,}=*)",
}
_SECRET_NAME = re.compile(r"key$|token$|secret|auth|passw|cookie|credential|signature|^sig$", re.IGNORECASE)
_SECRET_FIELD = re.compile(r"(?:authorization|(?:authorization|access|auth)_token|api[_-]?key|password|secret)$", re.I)
# The API checks these values, and random base64 can spell a key by chance.
_OPAQUE = {
    "thinking": ("signature",),
    "redacted_thinking": ("data",),
    "base64": ("data",),
    "compaction": ("signature", "encrypted_content"),
}
_DATA_URL = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z0-9+/=]+")
_SHORTEST = 8
_MOST_LEARNED = 256


def mask(secret: str) -> str:
    """The digest keeps different secrets different."""
    return f"[secret:{hashlib.sha256(secret.encode(errors='surrogatepass')).hexdigest()[:8]}]"


@lru_cache(maxsize=512)
def _names_a_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None and "idempotency" not in name.lower()


def _mask_match(match: re.Match[str]) -> str:
    if match.lastindex is None:
        return mask(match[0])
    return match.string[match.start() : match.start(1)] + mask(match[1]) + match.string[match.end(1) : match.end()]


def _collect(value: Any, strings: list[str]) -> None:
    if isinstance(value, dict):
        strings += value
        value = value.values()
    elif not isinstance(value, list):
        value = (value,)
    for each in value:
        if isinstance(each, str):
            strings.append(each)
        elif isinstance(each, dict | list):
            _collect(each, strings)


class Masker:
    """Masks keys of well-known shapes, and any credential that it has seen a request authenticate with."""

    def __init__(self) -> None:
        self._learned: dict[str, None] = {}
        self._rebuild()

    def learn_request(self, url: str, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            if name in ("cookie", "set-cookie"):
                for pair in value.split(";"):
                    self._learn(pair.partition("=")[2])
            elif _names_a_secret(name):
                self._learn(value.rpartition(" ")[2])
        if "?" in url or "@" in url:
            parts = urlsplit(url)
            self._learn(unquote(parts.password or parts.username or ""))
            for name, value in parse_qsl(parts.query):
                if _names_a_secret(name):
                    self._learn(value)

    def text(self, text: str) -> str:
        """Returns the very same object when there was nothing to mask; so do `json` and `params`."""
        if len(text) < _SHORTEST or (text.startswith("data:") and _DATA_URL.fullmatch(text)):
            return text
        hits = self._finder.find_matches_as_indexes(text.encode(errors="surrogatepass"), overlapping=True)
        if not hits:
            return text
        masked = text
        for literal in [self._literals[place] for place in sorted({hit[0] for hit in hits})]:
            shape = _SHAPES.get(literal)
            masked = re.sub(shape, _mask_match, masked) if shape else masked.replace(literal, mask(literal))
        return text if masked == text else masked

    def json(self, value: T, *, is_data: bool = False) -> T:
        """`is_data` marks what a tool or the model wrote, where no field is the API's own."""
        strings: list[str] = []
        _collect(value, strings)
        # One scan of all its text together clears nearly every value, and costs far less than one scan each.
        found = self._finder.find_matches_as_indexes("\n".join(strings).encode(errors="surrogatepass"))
        return self._json(value, is_data) if found else value

    def _json(self, value: T, is_data: bool) -> T:
        if isinstance(value, str):
            return cast(T, self.text(value))
        if isinstance(value, list):
            items = [self._json(each, is_data) for each in value]
            return value if items == value else cast(T, items)
        if isinstance(value, dict):
            kind = None if is_data else value.get("type")
            opaque = _OPAQUE.get(kind, ()) if isinstance(kind, str) else ()
            fields = {
                self.text(key): each
                if key in opaque or (not is_data and key.startswith(("encrypted_", "thought_signature")))
                else self._json(each, is_data or key == "input")
                for key, each in value.items()
            }
            return value if fields == value else cast(T, fields)
        return value

    def params(self, value: Any) -> Any:
        """Mask a request's own fields, which can hold credentials of any shape."""
        return self.json(self._fields(value), is_data=True)

    def _fields(self, value: Any, in_headers: bool = False) -> Any:
        if isinstance(value, list):
            return [self._fields(each) for each in value]
        if not isinstance(value, dict):
            return value
        fields = {}
        for key, each in value.items():
            if isinstance(each, str) and each and (in_headers or _SECRET_FIELD.search(key)):
                self.learn_request("", {"authorization": each})
                fields[key] = each if each.startswith("[secret:") else mask(each)
            elif key in ("input_schema", "parameters", "schema"):
                fields[key] = each
            else:
                if isinstance(each, str) and key.endswith("url"):
                    each = self._url(each)
                fields[key] = self._fields(each, key.endswith("headers"))
        return fields

    def _url(self, url: str) -> str:
        with contextlib.suppress(ValueError):
            self.learn_request(url, {})
        return re.sub(
            r"([?&]([^=&]+)=)([^&#\[]+)",
            lambda m: m[1] + mask(m[3]) if _names_a_secret(m[2]) else m[0],
            url,
        )

    def _learn(self, secret: str) -> None:
        # Placeholders such as "test-key" are also ordinary words, and must stay readable in messages.
        looks_real = len(secret) >= 16 or (len(secret) >= _SHORTEST and not re.fullmatch(r"[a-z_-]+|\d+", secret))
        if looks_real and secret not in self._learned and not secret.startswith("[secret:"):
            self._learned[secret] = None
            if len(self._learned) > _MOST_LEARNED:
                del self._learned[next(iter(self._learned))]
            self._rebuild()

    def _rebuild(self) -> None:
        # Shapes go first, so that a key gets the same mask whether or not it was learned.
        self._literals = [*_SHAPES, *sorted(self._learned, key=len, reverse=True)]
        self._finder = BytesAhoCorasick([each.encode(errors="surrogatepass") for each in self._literals])
