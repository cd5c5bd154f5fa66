"""Masking credentials before anything is kept."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

import msgspec
from ahocorasick_rs import BytesAhoCorasick, MatchKind

from tracer.record import credentials
from tracer.record.credentials import KEY_NAMES, SHAPES, Credential

T = TypeVar("T")

_SECRET_FIELD = re.compile(r"(?:authorization|(?:authorization|access|auth)_token|api[_-]?key|password|secret)$", re.I)
# The API checks these values, and random base64 can spell a key by chance.
_OPAQUE = {
    "thinking": ("signature",),
    "redacted_thinking": ("data",),
    "base64": ("data",),
    "compaction": ("signature", "encrypted_content"),
    "reasoning.text": ("signature",),
    "reasoning.encrypted": ("data",),
}
_DATA_URL = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z0-9+/=]+")
_TALK_OF_KEYS = re.compile(r"key|token(?!s)|bearer|auth|passw|secret|credential|cookie", re.IGNORECASE)
_NEARBY = 40
_SHORTEST = 8
_MOST_LEARNED = 256
_ITEMS_AT_ONCE = 128
_pack = msgspec.msgpack.Encoder().encode


def mask(secret: str) -> str:
    """The digest keeps different secrets different."""
    return f"[secret:{hashlib.sha256(secret.encode(errors='surrogatepass')).hexdigest()[:8]}]"


def _mask_shape(literal: str, named: list[str], match: re.Match[str]) -> str:
    """Adds to `named` a key that only its name gave away."""
    if not SHAPES[literal].confirms(match):
        return match[0]
    start, end = match.span(match.lastindex or 0)
    secret = match.string[start:end]
    if literal in KEY_NAMES:
        named.append(secret)
    return match.string[match.start() : start] + mask(secret) + match.string[end : match.end()]


def _mask_beside_talk_of_keys(match: re.Match[str]) -> str:
    text, (start, end) = match.string, match.span()
    around = f"{text[max(0, start - _NEARBY) : start]} {text[end : end + _NEARBY]}"
    return mask(match[0]) if _TALK_OF_KEYS.search(around) else match[0]


class _Finder:
    """Looks for the literals that give a secret away."""

    def __init__(self, literals: list[str]) -> None:
        self._literals = literals
        patterns = [literal.encode(errors="surrogatepass") for literal in literals]
        self._every = BytesAhoCorasick(patterns).find_matches_as_indexes
        # Only a leftmost search uses SIMD, which makes it five times as fast, but it passes over overlapping matches.
        self._some = BytesAhoCorasick([*patterns, b"logprobs"], MatchKind.LeftmostFirst).find_matches_as_indexes

    def may_be_in(self, value: Any) -> bool:
        """One scan of all its text together clears nearly every value. MessagePack holds strings as they are."""
        if isinstance(value, list) and len(value) > _ITEMS_AT_ONCE:
            parts = (value[start : start + _ITEMS_AT_ONCE] for start in range(0, len(value), _ITEMS_AT_ONCE))
            return any(map(self.may_be_in, parts))
        try:
            return bool(self._some(_pack(value)))
        except (TypeError, OverflowError, UnicodeEncodeError):
            return True

    def those_in(self, text: str) -> list[str]:
        data = text.encode(errors="surrogatepass")
        hits = self._every(data, overlapping=True) if self._some(data) else ()
        return [self._literals[place] for place in sorted({hit[0] for hit in hits})]


class Masker:
    """Masks keys of well-known shapes, and any credential that it has seen in use or under a key's name."""

    def __init__(self) -> None:
        self._learned: dict[str, bool] = {}
        """Whether each is distinctive."""
        self._finder: _Finder | None = None

    def learn_request(self, url: str, headers: Mapping[str, str]) -> None:
        self._learn(credentials.in_request(url, headers))

    def is_plainly_clean(self, value: Any) -> bool:
        """A quick test, which nearly every value passes: no sign of a secret, nor `logprobs` that could spell one."""
        return not self._find().may_be_in(value)

    def text(self, text: str) -> str:
        """Returns the very same object when there was nothing to mask; so do `json` and `params`."""
        return self.json(text)

    def json(self, value: T, *, is_data: bool = False) -> T:
        """`is_data` marks what a tool or the model wrote, where no field is the API's own."""
        if self.is_plainly_clean(value):
            return value
        named: list[str] = []
        masked = self._json(value, is_data, named)
        if not named:
            return masked
        # A key that stood under its name can stand elsewhere without it, here or later.
        self._learn(Credential(key, distinctive=True) for key in named)
        return self._json(masked, is_data, [])

    def _find(self) -> _Finder:
        if (finder := self._finder) is None:
            # Shapes go first, so that a key gets the same mask whether or not it was learned.
            finder = self._finder = _Finder([*SHAPES, *sorted(self._learned, key=len, reverse=True)])
        return finder

    def _text(self, text: str, named: list[str]) -> str:
        if len(text) < _SHORTEST or (text.startswith("data:") and _DATA_URL.fullmatch(text)):
            return text
        masked = text
        for literal in self._find().those_in(text):
            if literal in SHAPES:
                masked = re.sub(SHAPES[literal].pattern, partial(_mask_shape, literal, named), masked)
            elif self._learned.get(literal, True):
                masked = masked.replace(literal, mask(literal))
            else:
                whole_word = rf"(?<![\w-])(?<!\[secret:){re.escape(literal)}(?![\w-])"
                masked = re.sub(whole_word, _mask_beside_talk_of_keys, masked)
        return text if masked == text else masked

    def _json(self, value: T, is_data: bool, named: list[str]) -> T:
        if isinstance(value, str):
            return cast(T, self._text(value, named))
        if isinstance(value, list):
            may_be_in = self._find().may_be_in
            items = [self._json(each, is_data, named) if may_be_in(each) else each for each in value]
            return value if items == value else cast(T, items)
        if isinstance(value, dict):
            kind = None if is_data else value.get("type")
            opaque = _OPAQUE.get(kind, ()) if isinstance(kind, str) else ()
            fields = {}
            for key, each in value.items():
                if key.endswith(KEY_NAMES) and isinstance(each, str) and credentials.is_key(each):
                    named.append(each)
                    each = mask(each)
                elif key not in opaque and (is_data or not key.startswith(("encrypted_", "thought_signature"))):
                    each = self._json(each, is_data or key == "input", named)
                fields[self._text(key, named)] = each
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
                self._learn(credentials.in_field(key, each))
                fields[key] = each if each.startswith("[secret:") else mask(each)
            elif key in ("input_schema", "parameters", "schema"):
                fields[key] = each
            else:
                if isinstance(each, str) and key.endswith("url"):
                    each = self._url(each)
                fields[key] = self._fields(each, key.endswith("headers"))
        return fields

    def _url(self, url: str) -> str:
        self.learn_request(url, {})
        return re.sub(
            r"([?&]([^=&]+)=)([^&#\[]+)",
            lambda m: m[1] + mask(m[3]) if credentials.names_a_secret(m[2]) else m[0],
            url,
        )

    def _learn(self, found: Iterable[Credential]) -> None:
        for secret, distinctive in found:
            if secret not in self._learned or distinctive > self._learned[secret]:
                self._learned[secret], self._finder = distinctive, None
                if len(self._learned) > _MOST_LEARNED:
                    del self._learned[next(iter(self._learned))]
