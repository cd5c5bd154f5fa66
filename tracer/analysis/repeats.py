"""Whether two calls, or two results, are the same once clocks, durations and request IDs are set aside."""

import json
import re
from typing import Any

from rapidfuzz import fuzz

from tracer.analysis.provenance.values import leaves
from tracer.model import Call

_INCIDENTAL_KEY = re.compile(
    r"timestamp|ts|nonce|(?:sent|requested)_?at|idempotency_?key|(?:trace|correlation)_?id|attempt|retry(?:_?count)?",
    re.IGNORECASE,
)
_COMMENT_KEYS = ("description", "explanation", "thought")
_INCIDENTAL_TEXT = re.compile(
    r"""\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d[\d:.,]*(?:Z|[+-]\d\d:?\d\d)?
    | \b\d\d?:\d\d:\d\d(?:[.,]\d+)?
    | \b1[6-9]\d{8}(?:\d{3}|\.\d+)\b
    | \b\d+(?:\.\d+)?\ ?(?:[mµn]?s|secs?|seconds?|milliseconds)\b
    | \b0x[0-9a-f]{6,}
    | \breq[_-][\w-]{4,}
    | \b(?:(?:request|trace|correlation|span|chunk)[_\ -]?id|timestamp|ts|time|elapsed\w*|duration\w*|latency\w*|took
        |attempt|retry[_\ -]?after|\w+_ms)\b[\\"':=\ \#]{1,6}[\w.-]*\d[\w.-]*""",
    re.VERBOSE | re.IGNORECASE,
)
_UUID = re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{16,}\b")
_WAIT = re.compile(r"(?:\b|_)(?:sleep|wait|poll)(?:\b|_)", re.IGNORECASE)
_ERROR_LENGTH = 2000
_ALIKE = 75


def essential_arguments(call: Call) -> Any:
    """The arguments without those that differ each time and change nothing."""
    if not isinstance(call.arguments, dict):
        return call.arguments
    comments = _COMMENT_KEYS if "command" in call.arguments else ()
    return {
        key: each for key, each in call.arguments.items() if key not in comments and not _INCIDENTAL_KEY.fullmatch(key)
    }


def call_key(call: Call) -> int:
    return hash((call.name, json.dumps(essential_arguments(call), sort_keys=True, default=str)))


def steady(text: str) -> str:
    return _INCIDENTAL_TEXT.sub("~", text)


def error_key(call: Call, text: str) -> int:
    """The same for two errors that differ only in what they quote from their calls."""
    text = text if len(text) < 2 * _ERROR_LENGTH else text[:_ERROR_LENGTH] + text[-_ERROR_LENGTH:]
    quoted = {str(leaf) for _, _, leaf in leaves(call.arguments)}
    for value in sorted(quoted, key=lambda value: (-len(value), value)):
        if len(value) > 3:
            text = text.replace(value, "~")
    return hash(_UUID.sub("~", steady(text)))


def rewords(earlier: str, later: str) -> bool:
    return fuzz.ratio(earlier[:_ERROR_LENGTH], later[:_ERROR_LENGTH], score_cutoff=_ALIKE) > 0


def waits(call: Call) -> bool:
    """Whether the call's purpose is to let time pass."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return bool(_WAIT.search(f"{call.name} {str(arguments.get('command', arguments.get('action', '')))[:200]}"))
