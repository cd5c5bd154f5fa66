"""Whether a call only reads or changes something, judged from its tool's name, hints and arguments.

"read" lets callers repeat a call without asking, so whatever is in doubt is "unknown".
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

from tracer.analysis.patterns import Phrases, lazy
from tracer.model import Call, Tool

Effect = Literal["read", "write", "unknown"]


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_READS = word_set(
    """get list read search find lookup look fetch retrieve view show describe inspect browse count calculate compute
    check verify validate compare estimate preview glob grep ls cat stat think is has can"""
)
_WRITES = word_set(
    """create add insert update modify edit write delete remove drop destroy purge cancel send submit set put save
    append replace rename move merge upload publish deploy approve reject assign enable disable toggle reset restart
    reboot revoke grant pay buy sell reserve install uninstall upsert apply notify invite subscribe unsubscribe
    suspend terminate kill withdraw mkdir"""
)
# These are nouns as often as verbs, so they count only at the start of a name that has no clearer verb.
_MAYBE_WRITES = word_set(
    """book order issue refund charge transfer post reply forward schedule return exchange close archive commit push
    patch make place mark register deposit purchase resume change store clear"""
)
# With a write for their object, these carry it out: `process_refund`.
_PERFORMS = word_set("process execute perform initiate do confirm")
_DEALS = word_set("payment payout trade transaction booking reservation")
_ASKS = word_set("query ask scrape crawl extract analyze analyse summarize summarise translate snapshot")
_READ_NOUNS = word_set("status details info history policy balance")
_RUNS_ANYTHING = word_set("run exec execute eval shell bash terminal python repl interpreter")
_CODE_FIELDS = word_set("command cmd script code")
_SQL_FIELDS = ("sql", "statement", "query")
_ACTION_FIELDS = ("command", "cmd", "action", "operation", "tool_name")
_TELLING_FIELDS = frozenset({*_SQL_FIELDS, *_ACTION_FIELDS, "method"})
_PARTICLES = word_set("in out")
_WORD = lazy(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_READING_PROGRAMS = word_set(
    "ls cat head tail grep egrep rg find wc pwd cd echo stat du df which diff nl cut tr jq ps whoami sleep true"
)
_WRITING_PROGRAMS = word_set("rm mv cp mkdir rmdir touch chmod chown ln tee kill patch")
_READING_GIT = word_set("status log diff show blame grep ls-files rev-parse")
_WRITING_GIT = word_set("add commit push merge rebase reset checkout apply rm mv")
_QUOTED = lazy(r"'[^']*'|\"(?:[^\"\\]|\\.)*\"|\\.")
_HARMLESS_REDIRECT = lazy(r"\d?>\s*(?:&\d|/dev/null)")
_HIDDEN_WORK = Phrases(r"\$\(|`|<\(|<<|\s-(?:exec|delete|ok|fprint|fls|-output|-pre\b|-open-files)")
_SQL_WRITE = lazy(r"\s*(?:insert\s+into|update\s+\S+\s+set|delete\s+from|(?:drop|alter|create)\s+table)\b", re.I)
_SQL_READ = lazy(r"\s*select\b(?!.*(?:\binto\b|;\s*\S))", re.I | re.S)
_LONGEST_COMMAND = 2000


def effect_of(name: str, arguments: Any = None, tool: Tool | None = None) -> Effect:
    if tool is not None and (hinted := _hinted(tool)):
        return hinted
    named = _of_name(name)
    may_tell = named != "write" and isinstance(arguments, dict) and not _TELLING_FIELDS.isdisjoint(arguments)
    if may_tell and (asked := _of_arguments(arguments, named)):
        return asked
    if named is None and tool and tool.description:
        named = _of_description(tool.description[:200])
    return named or "unknown"


def likely_effect(call: Call, tool: Tool | None) -> Effect:
    """For judging a run, where a wrong guess does no harm: a tool that is named like a question reads."""
    effect = effect_of(call.name, call.arguments, tool)
    return "read" if effect == "unknown" and _names_any(call.name, _ASKS) and not runs_code(call) else effect


def runs_code(call: Call) -> bool:
    """Whether the call runs a command or program that the model wrote."""
    if isinstance(arguments := call.arguments, dict):
        for field in _CODE_FIELDS.intersection(arguments):
            # One word is a sub-command, or a code such as a coupon's.
            if isinstance(text := arguments[field], str) and (" " in text or "(" in text):
                return True
    return _names_any(call.name, _RUNS_ANYTHING) and _of_name(call.name) not in ("read", "write")


@lru_cache(maxsize=4096)
def _names_any(name: str, words: frozenset[str]) -> bool:
    return not words.isdisjoint(words_of(name))


def _hinted(tool: Tool) -> Effect | None:
    hints = (tool.model_extra or {}).get("annotations")
    if isinstance(hints, dict) and isinstance(hints.get("readOnlyHint"), bool):
        return "read" if hints["readOnlyHint"] else "write"
    return None


def words_of(name: str) -> list[str]:
    """The lower-case words of a name in any casing."""
    return [word.lower() for word in _WORD.findall(name)]


def _of_verb(word: str) -> Effect | None:
    return "read" if word in _READS else "write" if word in _WRITES else None


@lru_cache(maxsize=4096)
def _of_name(name: str) -> Effect | None:
    words = words_of(re.split(r"__|[./]", name)[-1])
    for word, following in pairwise(words):
        if word in ("and", "or", "then") and following in _WRITES | _MAYBE_WRITES:
            return "write"
        if word == "check" and following in _PARTICLES:
            return "write"
    if len(words) > 1 and words[0] in _PERFORMS and words[-1] in _MAYBE_WRITES | _DEALS:
        return "write"
    for place, word in enumerate(words):
        if word in _RUNS_ANYTHING:
            return "unknown"
        if effect := _of_verb(word):
            # `book_search` reads, but `mark_read` does not.
            return "unknown" if effect == "read" and place and words[0] in _MAYBE_WRITES else effect
    if words and words[0] in _MAYBE_WRITES:
        return "unknown" if words[-1] in _READ_NOUNS else "write"
    # After a service's name: `chat_post_message`.
    if len(words) == 3 and words[1] in ("post", "place", "issue") and words[2] in ("message", "order", "refund"):
        return "write"
    return "read" if words and words[-1] in _READ_NOUNS and len(words) <= 2 else None


@lru_cache(maxsize=4096)
def _of_description(text: str) -> Effect | None:
    """By its first word. One that starts as a read and goes on to a write is no read."""
    effects = [_of_verb(word) or _of_verb(word.removesuffix("s")) for word in words_of(text)] or [None]
    return None if effects[0] == "read" and "write" in effects else effects[0]


def _of_arguments(arguments: dict[str, Any], named: Effect | None) -> Effect | None:
    """One tool can do many things: a shell, an editor with sub-commands, SQL, HTTP."""
    for key in _SQL_FIELDS:
        if isinstance(text := arguments.get(key), str):
            if _SQL_WRITE.match(text):
                return "write"
            if _SQL_READ.match(text):
                return "read"
    if isinstance(method := arguments.get("method"), str) and "url" in arguments:
        return "read" if method.upper() in ("GET", "HEAD") else "write"
    for key in _ACTION_FIELDS:
        if isinstance(text := arguments.get(key), str):
            if len(text) > _LONGEST_COMMAND:
                return "unknown"
            is_shell = key in ("command", "cmd") and (named == "unknown" or not text.isidentifier())
            return _of_shell(text) if is_shell else _of_name(text) or "unknown"
    return None


def _of_shell(command: str) -> Effect:
    if _HIDDEN_WORK.occur_in(command):
        return "unknown"
    bare = _QUOTED.sub("_", command) if "'" in command or '"' in command or "\\" in command else command
    if ">" in bare and ">" in (bare := _HARMLESS_REDIRECT.sub("", bare)):
        return "write"
    parts = bare.replace(";", "\n").replace("&", "\n").replace("|", "\n").split("\n")
    effects = {_of_program(*words[:2]) for part in parts if (words := part.split(None, 2))}
    return "write" if "write" in effects else "read" if effects == {"read"} else "unknown"


def _of_program(program: str, first: str = "") -> Effect:
    if program == "git":
        return "read" if first in _READING_GIT else "write" if first in _WRITING_GIT else "unknown"
    if program in _WRITING_PROGRAMS or (program, first[:2]) == ("sed", "-i"):
        return "write"
    return "read" if program in _READING_PROGRAMS else "unknown"
