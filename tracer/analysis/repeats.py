"""Whether two calls, or two results, are the same once clocks, durations and request IDs are set aside."""

import re
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from rapidfuzz import fuzz

from tracer import jsonio
from tracer.analysis.effects import runs_code, word_set, words_of
from tracer.analysis.outcome import complaint_in, names_field, says_taken
from tracer.analysis.patterns import Phrases, lazy
from tracer.analysis.provenance import Provenance
from tracer.analysis.provenance.values import Role, leaves, values_of
from tracer.model import Call, Message, Result

_INCIDENTAL_KEY = lazy(
    r"timestamp|ts|nonce|(?:sent|requested)_?at|idempotency_?key|(?:trace|correlation)_?id|attempt|retry(?:_?count)?"
    r"|timeout(?:_?(?:ms|s|seconds))?",
    re.IGNORECASE,
)
_COMMENT_KEYS = ("explanation", "thought", "reasoning", "rationale", "justification")
_INCIDENTAL_TEXT = Phrases(
    r"""(?xi)\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d[\d:.,]*(?:Z|[+-]\d\d:?\d\d)?
    | \b\d\d?:\d\d:\d\d(?:[.,]\d+)?
    | \b1[6-9]\d{8}(?:\d{3}|\.\d+)\b
    | \b\d+(?:\.\d+)?\ ?(?:[mµn]?s|secs?|seconds?|milliseconds)\b
    | \b0x[0-9a-f]{6,}
    | \breq[_-][\w-]{4,}
    | \b(?:(?:request|trace|correlation|span|chunk|query|response)[_\ -]?id|timestamp|ts|time
        |elapsed\w*|duration\w*|latency\w*|took|(?:execution|response|query|server|processing)_?time|rate_?limit\w*
        |attempt|retry[_\ -]?after|\w+_ms)\b[\\"':=\ \#]{1,6}[\w.-]*\d[\w.:+-]*"""
)
_RANDOM = lazy(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?=\d*[a-f])[0-9a-f]{6,}\b|\b\d{7,}\b|/tmp\w{6,}")
_FIGURES = lazy(r"\b[A-Za-z_]*\d\w*\b(?! (?:failed|passed|failing|passing)\b)|\b(?:ref|reference):? \w{6,}")
_SCHEMA_NAME = lazy(r"(?:column|table|relation|query field):? \S+")
# A harness may add lines of its own in brackets.
_BARE_STATUS = lazy(
    r"\W*(?:error\W*|[\w ]{1,40} with )?(?:exit|return) ?(?:code|status)\W*\d+(?:\W{0,4}\n\[.*\])*\W*", re.IGNORECASE
)
_NOT_FOUND = lazy(r"not found|no such|not exist", re.IGNORECASE)
_DATE = lazy(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?")
_FILE_FIELD = lazy(r"(?:path|file|filename)$", re.IGNORECASE)
_SUBJECTS = word_set("query q search keyword term topic symbol ticker city location")
_WORDING = word_set("body message subject title summary description comment note reason")
_BOOKKEEPING = Phrases(r"(?i)todo|think|scratchpad")
_MESSAGING = word_set("message notify notification comment reply")
_GESTURES = word_set("press key scroll swipe")
_ERROR_LENGTH = 2000
_ALIKE = 75
_ACKNOWLEDGEMENT_TOKENS = 20
_LONGEST_VARIANT = 400
_FILE = lazy(r"[\w.~/-]*/[^/\n]{1,200}\.\w{1,5}")


def essential_arguments(call: Call) -> Any:
    """The arguments without those that differ each time and change nothing."""
    arguments = call.arguments
    if not isinstance(arguments, dict) or not (incidental := _incidental(tuple(arguments))):
        return arguments
    return {key: each for key, each in arguments.items() if key not in incidental}


@lru_cache(maxsize=1024)
def _incidental(keys: tuple[str, ...]) -> set[str]:
    comments = {key for key in keys if key in _COMMENT_KEYS or (key == "description" and "command" in keys)}
    # A tool that takes nothing but a thought is not repeated by a new one.
    return {key for key in keys if _INCIDENTAL_KEY.fullmatch(key) or (key in comments and len(comments) < len(keys))}


def call_key(call: Call) -> int:
    return hash((call.name, jsonio.encode(essential_arguments(call), sort_keys=True)))


def same_moment(earlier: Call, call: Call) -> bool:
    """In a call that works, a timestamp may be what names its subject, such as a chat message."""
    return _moment_of(earlier) == _moment_of(call)


def _moment_of(call: Call) -> tuple[Any, Any]:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return arguments.get("ts"), arguments.get("timestamp")


def steady(text: str) -> str:
    return _INCIDENTAL_TEXT.sub("~", text)


def same_error(earlier: str, later: str) -> bool:
    """For one call made twice: no figure in its error is progress, be it a clock, a counter or a request ID."""
    if earlier == later:
        return True
    first, second = (_FIGURES.sub("~", _RANDOM.sub("~", steady(_ends(text)))) for text in (earlier, later))
    return first == second


def error_key(call: Call, text: str) -> int:
    """The same for two errors that differ only in what they quote from their calls."""
    text = _ends(complaint_in(text))
    quoted = {str(leaf) for _, _, leaf in leaves(call.arguments)}
    for value in sorted(quoted, key=lambda value: (-len(value), value)):
        if len(value) > 3:
            text = text.replace(value, "~")
        elif value.isalnum() and not value.isalpha():
            text = re.sub(rf"\b{value}\b", "~", text)
    return _error_key(text)


@lru_cache(maxsize=64)
def _error_key(text: str) -> int:
    return hash(_RANDOM.sub("~", _SCHEMA_NAME.sub("~", steady(text))))


def is_variant(earlier: Call, call: Call) -> bool:
    """Whether two calls are nearly the same command."""
    if earlier.name != call.name or not isinstance(call.arguments, dict) or not isinstance(earlier.arguments, dict):
        return False
    new = _command(call)
    return " " in new and len(new) < _LONGEST_VARIANT and _rewords(_command(earlier), new)


def _command(call: Call) -> str:
    return str(call.arguments.get("command", call.arguments.get("cmd", "")))


def is_cosmetic(earlier: Call, call: Call) -> bool:
    """Whether two calls differ, but only in case or spacing."""
    old, new = _texts(earlier), _texts(call)
    return old != new and old.keys() == new.keys() and all(_squeezed(old[path]) == _squeezed(new[path]) for path in new)


def is_blind_retry(earlier: Call, call: Call, error: str, provenance: Provenance) -> bool:
    """Whether a call that failed like an earlier one was another go at the same thing, with nothing behind the change.

    The alternatives are a call for a different thing, and a real attempt at a fix.
    """
    old, new = _texts(earlier), _texts(call)
    if not (changed := _changes(old, new)):
        return True
    if earlier.turn == call.turn or _BARE_STATUS.fullmatch(error):
        return False
    error = complaint_in(error)
    blamed = {path for path in new if names_field(error, path)}
    if says_taken(error) and not is_guess(call, provenance) and (blamed & changed.keys() or not blamed):
        return False
    if blamed and blamed.isdisjoint(changed):
        return True
    guesses = {value.path for value in provenance.passed(call).ungiven if value.role >= Role.IDENTIFIER}
    if guesses & blamed or _only_reworded(call, changed, blamed):
        return True
    if any(_is_another(path, old.get(path, ""), text) for path, text in changed.items()):
        return False
    # A name with a word added or dropped is a guess at the same one, even if its words were given.
    others = [text for path, text in changed.items() if len(text) > 1 and not _is_kin(old.get(path, ""), text)]
    sources = {text: provenance.source_of(text, call.index) for text in others}
    if any(isinstance(source, Message) for source in sources.values()):
        return False
    # A short value stands anywhere by chance, but hardly in the same result as the one tried before it.
    tried = (old[path] for path, text in changed.items() if len(text) <= 3 and path in old)
    listed = {source.index for text in tried if (source := provenance.source_of(text, earlier.index))}
    given = [source for text, source in sources.items() if source and (len(text) > 3 or source.index in listed)]
    if any(source.index > earlier.index for source in given):
        return False
    has_target = (value.role >= Role.LIKELY and value.path not in changed for value in values_of(call, {}))
    return not given or any(has_target)


def _texts(call: Call) -> dict[str, str]:
    return {path: str(leaf) for path, _, leaf in leaves(essential_arguments(call))}


def _changes(old: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    return {path: text for path, text in new.items() if _gist(old.get(path, "")) != _gist(text)}


def _is_kin(old: str, new: str) -> bool:
    first, second = (set(re.findall(r"[^\W_]+", each[:_LONGEST_VARIANT].lower())) for each in (old, new))
    return bool(first and second) and "/" not in new and (first <= second or second <= first)


def _only_reworded(call: Call, changed: dict[str, str], blamed: set[str]) -> bool:
    """Whether it is the same message to the same address in other words, which were not what was wrong."""
    if blamed or not changed.keys() <= _WORDING:
        return False
    return any(value.role >= Role.IDENTIFIER for value in values_of(call, {}))


def is_guess(call: Call, provenance: Provenance) -> bool:
    return any(value.role >= Role.IDENTIFIER for value in provenance.passed(call).ungiven)


def could_mend(change: Call, failing: Call, error: str) -> bool:
    """Whether a call that may have changed something could make the failing one work."""
    named, stuck = (set(words_of(each.name)) for each in (change, failing))
    if _BOOKKEEPING.occur_in(change.name) and not _BOOKKEEPING.occur_in(failing.name):
        return False
    if runs_code(change) or runs_code(failing):
        return True
    if named & _MESSAGING and not stuck & _MESSAGING and named.isdisjoint([*stuck, *words_of(error[:_ERROR_LENGTH])]):
        return False
    if "update" in named - stuck and named & stuck and _NOT_FOUND.search(error):
        return False  # changing a record does not bring one into being
    theirs, ours = (
        {value.path: value.text for value in values_of(each, {}) if value.role >= Role.IDENTIFIER}
        for each in (change, failing)
    )
    # The same field with another value: it was about another record, and one that the error does not name.
    is_elsewhere = theirs.keys() & ours.keys() and set(theirs.values()).isdisjoint(ours.values())
    return not is_elsewhere or any(value in error for value in theirs.values())


def is_gesture(call: Call, result: Result) -> bool:
    """A key press or a scroll that is only acknowledged: doing it a few times is how it is used."""
    action = call.arguments.get("action", "") if isinstance(call.arguments, dict) else ""
    words = words_of(str(action) or call.name)
    return result.tokens < _ACKNOWLEDGEMENT_TOKENS and not _GESTURES.isdisjoint(words) and "get" not in words


def _is_another(path: str, old: str, new: str) -> bool:
    """Whether an argument now asks for a different thing: another day, another file, other words."""
    if _DATE.fullmatch(old) and _DATE.fullmatch(new):
        return old[:10] != new[:10]
    if _FILE_FIELD.search(path):
        first, second = (PurePosixPath(each).stem.lower() for each in (old, new))
        return first not in second and second not in first and not _rewords(first, second)
    return (" " in new or path in _SUBJECTS) and not _rewords(old, new)


def _ends(text: str) -> str:
    return text if len(text) < 2 * _ERROR_LENGTH else text[:_ERROR_LENGTH] + text[-_ERROR_LENGTH:]


def _gist(text: str) -> str:
    """A value without what is cosmetic: case, spacing, and the folders before a file's name."""
    if _FILE.fullmatch(text):
        text = text.rpartition("/")[2]
    return _squeezed(text).removeprefix("./").removesuffix("/")


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())


def _rewords(earlier: str, later: str) -> bool:
    return fuzz.ratio(earlier[:_ERROR_LENGTH].lower(), later[:_ERROR_LENGTH].lower(), score_cutoff=_ALIKE) > 0
