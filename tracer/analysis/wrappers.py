"""What a result holds once the layers that protocols, gateways and batch tools put around it are taken off."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tracer.analysis.effects import word_set
from tracer.analysis.patterns import lazy

_PAYLOADS = word_set("result results response responses data output content text body")
_ABOUT_THE_CALL = word_set("type meta annotations error iserror success successful ok status statuscode code headers")
_VERDICTS = word_set("success ok error errorcode")
_STRUCTURED = lazy(r"\s*(?:\{|\[\s*[{\[\"]|(?:\w+=\S+ )*(?:\w+=)?\[?\w+\(type=)")
_STRING = r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?"""
_TEXT_BLOCK = lazy(rf"\btext=({_STRING})")
_PYTHON = lazy(rf"{_STRING}|True|False|None")
_IN_JSON = {"True": "true", "False": "false", "None": "null", "\\'": "'", '"': '\\"'}
_LONGEST, _DEEPEST, _MOST_FIELDS = 10_000, 12, 4


def is_structured(text: str) -> bool:
    """Whether it starts as JSON does, or as Python prints data or content blocks."""
    return _STRUCTURED.match(text) is not None


def payloads(text: str) -> Iterator[str | dict[str, Any]]:
    """The texts and objects at the core of a structured result. A record, or an item of a list of them, is `{}`."""
    if len(text) <= _LONGEST and is_structured(text):
        yield from _opened(text, _DEEPEST)


def _opened(data: Any, depth: int, *, is_item: bool = False) -> Iterator[str | dict[str, Any]]:
    if not depth:
        yield {}
    elif isinstance(data, str) and not is_item:
        yield from _opened(_parsed(data), depth - 1) if is_structured(data) else [data]
    elif isinstance(data, list):
        for item in data:
            yield from _opened(item, depth - 1, is_item=True)
    elif isinstance(data, dict):
        fields = {key.lower().replace("_", ""): value for key, value in data.items()}
        held = [value for key, value in fields.items() if key in _PAYLOADS and value]
        if len(held) == 1 and fields.keys() <= _PAYLOADS | _ABOUT_THE_CALL:
            yield from _opened(held[0], depth - 1)
        else:
            # A record may tell of a failure too, such as a log entry or a past job, and was looked up well.
            is_verdict = len(fields) <= _MOST_FIELDS and not _VERDICTS.isdisjoint(fields)
            yield data if "id" not in fields and (is_verdict or not is_item) else {}
    else:
        yield {}


def _parsed(text: str) -> Any:
    if not text.lstrip().startswith(("{", "[")) or text[1:2].isalpha():
        text = "[" + ",".join(f'{{"text": {literal}}}' for literal in _TEXT_BLOCK.findall(text)) + "]"
    try:
        return json.loads(_PYTHON.sub(_as_json, text), strict=False)
    except (ValueError, RecursionError):
        return None


def _as_json(token: re.Match[str]) -> str:
    if token[0].startswith("'"):
        return '"' + re.sub(r'\\.|"', lambda mark: _IN_JSON.get(mark[0], mark[0]), token[0][1:-1]) + '"'
    return _IN_JSON.get(token[0], token[0])
