"""JSON on the hot paths. msgspec is several times as fast as `json`, but refuses lone surrogates, which traces hold."""

import json
from typing import Any

import msgspec

_encode, _encode_sorted = msgspec.json.Encoder().encode, msgspec.json.Encoder(order="deterministic").encode
decode_plain = msgspec.json.Decoder().decode
"""Raises `ValueError` for what only `decode` takes, such as NaN or a byte-order mark."""


def encode(value: Any, *, sort_keys: bool = False) -> bytes:
    """Compact UTF-8, in which a lone surrogate is its escape. NaN, which JSON lacks, becomes null."""
    try:
        return _encode_sorted(value) if sort_keys else _encode(value)
    except UnicodeEncodeError:
        plain = msgspec.to_builtins  # for a struct
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys, default=plain)
        return text.encode(errors="backslashreplace")


def decode(text: str | bytes) -> Any:
    try:
        return decode_plain(text)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(text)
