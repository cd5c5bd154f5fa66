"""Whether two calls, or two results, are the same once clocks, durations and request IDs are set aside."""

import json
import re
from typing import Any

from rapidfuzz import fuzz

from tracer.analysis.outcome import looks_pending, names_field
from tracer.analysis.provenance import Provenance
from tracer.analysis.provenance.values import Role, leaves, values_of
from tracer.model import Call, Result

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
        |attempt|retry[_\ -]?after|\w+_ms)\b[\\"':=\ \#]{1,6}[\w.-]*\d[\w.:+-]*""",
    re.VERBOSE | re.IGNORECASE,
)
_RANDOM = re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?=\d*[a-f])[0-9a-f]{6,}\b|\b\d{7,}\b")
_FIGURES = re.compile(r"\b[A-Za-z_]*\d\w*")
_ENDED = re.compile(r"\b(?:status|state)\W{1,6}(?:done|complete|succe|finished|failed|killed)", re.IGNORECASE)
_WAIT = re.compile(r"(?:\b|_)(?:sleep|wait|poll)(?:\b|_)", re.IGNORECASE)
_ERROR_LENGTH = 2000
_ALIKE = 75
_LONGEST_VARIANT = 400
_FILE = re.compile(r"[\w.~/-]*/[^/\n]{1,200}\.\w{1,5}")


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


def same_moment(earlier: Call, call: Call) -> bool:
    """In a call that works, a timestamp may be what names its subject, such as a chat message."""
    old, new = (each.arguments if isinstance(each.arguments, dict) else {} for each in (earlier, call))
    return all(old.get(key) == new.get(key) for key in ("ts", "timestamp"))


def steady(text: str) -> str:
    return _INCIDENTAL_TEXT.sub("~", text)


def same_error(earlier: str, later: str) -> bool:
    """For one call made twice: no figure in its error is progress, be it a clock, a counter or a request ID."""
    first, second = (_FIGURES.sub("~", _RANDOM.sub("~", steady(_ends(text)))) for text in (earlier, later))
    return first == second


def error_key(call: Call, text: str) -> int:
    """The same for two errors that differ only in what they quote from their calls."""
    text = _ends(text)
    quoted = {str(leaf) for _, _, leaf in leaves(call.arguments)}
    for value in sorted(quoted, key=lambda value: (-len(value), value)):
        if len(value) > 3:
            text = text.replace(value, "~")
    return hash(_RANDOM.sub("~", steady(text)))


def is_variant(earlier: Call, call: Call) -> bool:
    """Whether two calls are nearly the same command."""
    if earlier.name != call.name or not isinstance(call.arguments, dict) or not isinstance(earlier.arguments, dict):
        return False
    old, new = (str(each.arguments.get("command", each.arguments.get("cmd", ""))) for each in (earlier, call))
    return " " in new and len(new) < _LONGEST_VARIANT and _rewords(old, new)


def is_blind_retry(earlier: Call, call: Call, error: str, provenance: Provenance) -> bool:
    """Whether a call that failed like an earlier one was another go at the same thing, with nothing behind the change.

    The alternatives are a call for a different thing, and a real attempt at a fix.
    """
    old, new = ({path: str(leaf) for path, _, leaf in leaves(essential_arguments(each))} for each in (earlier, call))
    changed = {path: text for path, text in new.items() if _gist(old.get(path, "")) != _gist(text)}
    if not changed:
        return True
    if earlier.turn == call.turn:
        return False
    blamed = {path for path in new if names_field(error, path)}
    if blamed and blamed.isdisjoint(changed):
        return True
    guesses = {value.path for value in provenance.ungiven(call) if value.role >= Role.IDENTIFIER}
    if guesses & blamed:
        return True
    if any(" " in text and not _rewords(old.get(path, ""), text) for path, text in changed.items()):
        return False
    given = [text for text in changed.values() if len(text) > 3 and provenance.was_given(text, call.index)]
    if not all(provenance.was_given(text, earlier.index) for text in given):
        return False
    has_target = (value.role >= Role.LIKELY and value.path not in changed for value in values_of(call, {}))
    return not given or any(has_target)


def _ends(text: str) -> str:
    return text if len(text) < 2 * _ERROR_LENGTH else text[:_ERROR_LENGTH] + text[-_ERROR_LENGTH:]


def _gist(text: str) -> str:
    """A value without what is cosmetic: case, spacing, and the folders before a file's name."""
    if _FILE.fullmatch(text):
        text = text.rpartition("/")[2]
    return "".join(text.lower().split())


def _rewords(earlier: str, later: str) -> bool:
    return fuzz.ratio(earlier[:_ERROR_LENGTH], later[:_ERROR_LENGTH], score_cutoff=_ALIKE) > 0


def watches_job(call: Call, result: Result, provenance: Provenance) -> bool:
    """Whether a call reads something that was handed out for work in the background, which has not visibly ended."""
    if _ENDED.search(result.text[-_ERROR_LENGTH:]):
        return False
    sources = [call.siblings[each.step] for each in provenance.origins(call) if each.step and len(each.value) > 3]
    return any(isinstance(source, Result) and looks_pending(source) for source in sources)


def waits(call: Call) -> bool:
    """Whether the call's purpose is to let time pass."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return bool(_WAIT.search(f"{call.name} {str(arguments.get('command', arguments.get('action', '')))[:200]}"))
