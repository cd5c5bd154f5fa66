"""How a call came out, told from its result's text: many sources set no error flag, or never set it to true.

Only the start and the end of a text are read, so a file or a log that mentions errors is not a failure.
The patterns are English, with the commonest words of a few other languages.
"""

import json
import re
from typing import Any

from tracer.analysis.effects import words_of
from tracer.analysis.patterns import Phrases, lazy
from tracer.analysis.wrappers import is_structured, payloads

_HEAD, _TAIL, _SHORT = 400, 160, 300
_FIELD_SUFFIXES = ("id", "ids", "name", "number")

_ERROR_ABROAD = "fehler|erreur|errore?|erro|fout|ошибка|错误|錯誤|失败|エラー|오류"
_MISSING_ABROAD = (
    "nicht gefunden|existiert nicht|introuvable|non trouvé|no (?:se )?encontr|no existe|não encontrad|non trovat"
    "|не найден|不存在|未找到|見つかりません"
)

_LABELS = r"(?:\s*(?:<\w+>|(?:output|observation|result|stderr|stdout):|#+ (?:result\n|(?=error\n))))*[\s\"'\[❌]*"
_OPENING = lazy(
    _LABELS + r"(?:tool_use_error|(?:[\w.]*(?:error|exception)|fatal|failure|failed)\b"
    r"(?![-_./\"']|\s*(?:rate|count|log|handling))"
    r"|(?!none)[a-z]+ failed[.:]|traceback \(most recent"
    r"|an? (?:\w+ )?error (?:has )?occurred|\d+ validation errors?|(?:http\S* )?[45]\d\d "
    r"(?:bad|not|unauth|forbid|internal|service|gateway|too many|client|server))"
    rf"|\s*<(?:\w+_)?error>|\W*(?:{_ERROR_ABROAD}) ?[:\uff1a]"
)
_COMPLAINT = Phrases(
    r"\b(?:not (?:be )?found|not (?:a )?valid|not (?:allowed|permitted|authori[sz]ed|provided|supported|recogni[sz]ed)"
    r"|does(?: not|n't) exist|no such|(?:permission|access) denied|unauthori[sz]ed|connection refused|timed out"
    r"|(?:syntax|internal|server|unexpected|unknown) error|rate limit(?:ed| exceeded)"
    r"|(?:service|temporarily) unavailable"
    r"|failed(?: to\b| with\b|[:.]|$)|unable to|could(?: not|n't)|is required|missing required"
    r"|did not (?:appear|match)|(?:unknown|unrecogni[sz]ed) (?:tool|command|option))"
    r"|(?:^|: )(?:invalid|incorrect|missing|cannot|can't|insufficient)\b|[\]:] error\b"
    rf"|^(?:denied|blocked|rejected|declined|forbidden)(?: by\b|[:.]|$)|{_MISSING_ABROAD}"
)
_ALL_WELL = lazy(r"\b(?:0|no) (?:failed|errors?)|success|\bwarning\b")
_LEADING_LABELS = lazy(_LABELS)
_EXIT_STATUS = Phrases(r"(?:exit(?:ed with)?|return)[ _]?(?:code|status)\W{1,4}(\d+)")
# A tool protocol's envelope that reached the model as JSON or as a repr.
_ENVELOPE = Phrases(r"\btext\W{2,8}error(?::| executing| calling)|\bis_?error\W{1,5}true")
_VERDICT_KEY = Phrases(
    r"[\"'](?:err|is_?err|success|ok\b|status|exception|exit|return|text|message|msg|detail"
    r"|(?:result|response|output|body)[\"']: ?[\"'])"
)
_MESSAGE_KEYS = ("message", "msg", "detail", "errmsg", "errormessage")
_ERROR_CODES = ("exitcode", "returncode", "errcode", "errorcode")
# Opening a wrapper means parsing it, so it is done only for one with a sign of trouble.
_TROUBLE = Phrases(
    r"\berror|error:|success\w*\W{1,12}false|(?:status|code)\W{1,12}[45]\d\d\b|not (?:be )?found|invalid|failed"
)
_FRAMES = lazy(r"Traceback\b.{0,40}\n(?:[ \t].*\n)+")
_NO_ERROR = ("0", "200", "ok", "none", "success")
_REFUSALS = ("failed", "failure", "denied", "blocked", "rejected", "declined", "forbidden")
_NOTHING = lazy(
    r"\W*(?:null|none|nothing \w+|no \w[\w ]{0,40}\b(?:found|exists?)\b.*|no (?:results?|match\w*))?\W*"
    # An object with nothing in any field, but for saying that the call went well.
    r'|\{(?:\s*"\w+": ?(?:\[\]|null|0|false|(?<=ss": )true|(?<=ok": )true|"(?:ok|success)"),?)+\s*\}',
    re.IGNORECASE,
)

_MISSING = lazy(
    r"not[ _]?(?:be )?found|no such|(?:not|n't) (?:exist|find)|unknown|invalid|not (?:a )?valid|\b404\b"
    rf"|bad (?:object|revision)|\bno \w+ with\b|{_MISSING_ABROAD}",
    re.IGNORECASE,
)
_TAKEN = lazy(
    r"\balready\b|\b(?:is|are) (?:taken|full|not available)\b|fully booked|sold out|out of stock|no availab"
    r"|\bno (?!such)\w+s (?:available|on|for|between)\b",
    re.IGNORECASE,
)
_MALFORMED = lazy(
    r"validation ?error|required (?:property|\w+ argument|argument|parameter|field)|unexpected keyword|field required"
    r"|(?:argument|parameter|field)s? (?:\S+ )?not provided|missing (?:argument|parameter)",
    re.IGNORECASE,
)


def looks_failed(text: str) -> bool:
    head = text[:_HEAD].lower()
    if head.lstrip().startswith("{"):
        ends = head + text[max(_HEAD, len(text) - _TAIL) :].lower()
        if not _VERDICT_KEY.occur_in(ends):
            return False
        try:
            if _reports_failure(json.loads(text)):
                return True
        except (ValueError, RecursionError):
            if re.match(r"\s*\{\s*['\"]error['\"]:\s*(?:\{|['\"][^'\"])", head):
                return True
        return _ENVELOPE.occur_in(ends) or (_TROUBLE.occur_in(ends) and _failure_within(text) is not None)
    if _OPENING.match(head):
        return True
    tail = text[-_TAIL:].lower()
    if _EXIT_STATUS.occur_in(ends := head + tail):
        for edge in (head[:_TAIL].lstrip().partition("\n")[0], tail.rstrip().rpartition("\n")[2]):
            if status := _EXIT_STATUS.search(edge):
                return int(status[1]) != 0
    if _ENVELOPE.occur_in(ends):
        return True
    if is_structured(head):
        return _TROUBLE.occur_in(ends) and _failure_within(text) is not None
    return len(text) <= _HEAD and _complains(head)


def complaint_in(text: str) -> str:
    """What a failed result says went wrong, without its wrappers, or the lines of code that a traceback quotes."""
    text = _failure_within(text) or text
    return _FRAMES.sub("", text) if "Traceback" in text else text


def came_up_empty(text: str) -> bool:
    """Whether a result that is no error holds nothing: `[]`, `null`, "No order found"."""
    return len(text) < _SHORT // 2 and _NOTHING.fullmatch(text) is not None


def says_missing(text: str) -> bool:
    """Whether an error says that something it was asked for does not exist."""
    return _MISSING.search(text, 0, 2 * _HEAD) is not None


def says_taken(text: str) -> bool:
    """Whether an error is a true answer about the thing asked for: it is taken, sold out, or done already."""
    return _TAKEN.search(text, 0, _HEAD) is not None


def names_field(text: str, path: str) -> bool:
    """Whether an error speaks of what an argument is for, as "no such order" does of `order_id`."""
    field = re.sub(r"\[\d+\]", "", path).rpartition(".")[2]
    words = words_of(field.removesuffix("name"))
    subject = [word.removesuffix("s") for word in words if word not in _FIELD_SUFFIXES]
    return bool(subject) and set(subject) <= {word.removesuffix("s") for word in words_of(text[:_HEAD])}


def says_malformed(text: str) -> bool:
    """Whether an error is about the form of the call, which nothing in the world can mend."""
    return _MALFORMED.search(text, 0, _HEAD) is not None


def _failure_within(text: str) -> str | None:
    """The first failure inside a wrapper, if all that it holds has failed."""
    first = None
    for payload in payloads(text):
        if not (looks_failed(payload) if isinstance(payload, str) else _reports_failure(payload)):
            return None
        first = first or payload
    return first if first is None or isinstance(first, str) else json.dumps(first, ensure_ascii=False)


def _complains(text: str) -> bool:
    line = _LEADING_LABELS.sub("", text, count=1).partition("\n")[0]
    return _COMPLAINT.occur_in(line) and not _ALL_WELL.search(line)


def _reports_failure(document: dict[str, Any]) -> bool:
    fields = {key.lower().replace("_", ""): value for key, value in document.items()}
    if any(fields.get(key) is False for key in ("success", "successful", "ok")):
        return True
    if any(
        isinstance(fields.get(key), str | dict | list | bool) and fields[key]
        for key in ("error", "iserror", "exception")
    ):
        return True
    if isinstance(fields.get("errors"), list) and fields["errors"] and not fields.get("data"):
        return True
    if any(fields.get(key) and str(fields[key]).lower() not in _NO_ERROR for key in _ERROR_CODES):
        return True
    # A record can have a message too, such as a log entry; an API's complaint starts with it, or with its code.
    first = next(iter(fields), "")
    message = next((fields[key] for key in _MESSAGE_KEYS if isinstance(fields.get(key), str)), None)
    leads = first in _MESSAGE_KEYS or fields.get(first) is False
    if message and leads and len(fields) <= 3 and _complains(message[:_HEAD].lower()):
        return True
    status = fields.get("statuscode", fields.get("status", fields["code"] if message and first == "code" else None))
    if isinstance(status, int):
        return 400 <= status < 600
    # A record whose own status is "failed" was looked up well.
    return status == "error" or (status in _REFUSALS and first == "status")
