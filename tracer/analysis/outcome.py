"""How a call came out, told from its result's text: many sources set no error flag, or never set it to true.

Only the start and the end of a text are read, so a file or a log that mentions errors is not a failure.
"""

import json
import re
from typing import Any

from tracer.analysis.effects import words_of
from tracer.model import Result

_HEAD, _TAIL, _SHORT = 400, 160, 300
_FIELD_SUFFIXES = ("id", "ids", "name", "number")

_LABELS = r"(?:\s*(?:<\w+>|(?:output|observation|result|stderr|stdout):))*[\s\"'\[❌]*"
_OPENING = re.compile(
    _LABELS + r"(?:tool_use_error|(?:[\w.]*(?:error|exception)|fatal|failure|failed)\b"
    r"(?![-_./\"']|\s*(?:rate|count|log|handling))"
    r"|traceback \(most recent|an? (?:\w+ )?error (?:has )?occurred|\d+ validation errors?|(?:http\S* )?[45]\d\d "
    r"(?:bad|not|unauth|forbid|internal|service|gateway|too many|client|server))"
    r"|\s*<(?:\w+_)?error>"
)
_COMPLAINT = re.compile(
    r"\b(?:not (?:be )?found|not (?:a )?valid|not (?:allowed|permitted|authori[sz]ed|provided|supported|recogni[sz]ed)"
    r"|does(?: not|n't) exist|no such|(?:permission|access) denied|unauthori[sz]ed|connection refused|timed out"
    r"|(?:syntax|internal|server|unexpected|unknown) error|rate limit(?:ed| exceeded)"
    r"|(?:service|temporarily) unavailable"
    r"|failed(?: to\b| with\b|[:.]|$)|unable to|could(?: not|n't)|is required|missing required"
    r"|(?:unknown|unrecogni[sz]ed) (?:tool|command|option))"
    r"|(?:^|: )(?:invalid|missing|cannot|can't|insufficient)\b|[\]:] error\b"
)
_ALL_WELL = re.compile(r"\b(?:0|no) (?:failed|errors?)|success|\bwarning\b")
_LEADING_LABELS = re.compile(_LABELS)
_EXIT_STATUS = re.compile(r"(?:exit(?:ed with)?|return)[ _]?(?:code|status)\W{1,4}(\d+)")
# A tool protocol's envelope that reached the model as JSON or as a repr.
_ENVELOPE = re.compile(r"\btext\W{2,8}error(?::| executing| calling)|\bis_?error\W{1,5}true")
_VERDICT_KEY = re.compile(r"[\"'](?:err|is_?err|success|ok\b|status|exception|exit|return|text)")

_WORKING = r"running|queued|in[ _-]?progress|starting|provisioning|building|deploying|not[ _]ready|waiting"
_STATE = r"\b(?:status|state|phase)\W{1,6}"
_BUSY = re.compile(
    rf"{_STATE}(?:{_WORKING})|\bstill (?:{_WORKING}|pending|processing)|\b(?:done|ready|finished)\W{{1,5}}false"
    r"|\bnot (?:yet )?(?:ready|finished|done|complete)|\bprocess (?:is )?running|\brunning in (?:the )?background"
)
# Nearly every result has none of these, and looking for them is ten times as fast as the pattern.
_BUSY_CLUES = ("stat", "phase", "still ", "false", "not ", "running")
_MAYBE_BUSY = re.compile(rf"{_STATE}(?:pending|processing|submitted|scheduled|started)")
_BRIEFLY_BUSY = re.compile(rf"\b(?:{_WORKING}|pending|processing)\b|\bno new output")
_JOB = re.compile(r"job|task|operation|build|deploy|export|batch|workflow|pipeline|run_?id|progress|retry.after")
_MISSING = re.compile(
    r"not[ _]?(?:be )?found|no such|(?:not|n't) (?:exist|find)|unknown|invalid|not (?:a )?valid|\b404\b"
    r"|bad (?:object|revision)",
    re.IGNORECASE,
)
_MALFORMED = re.compile(
    r"validation ?error|required (?:property|\w+ argument|argument|parameter|field)|unexpected keyword|field required",
    re.IGNORECASE,
)


def looks_failed(text: str) -> bool:
    head = text[:_HEAD].lower()
    if head.lstrip().startswith("{"):
        ends = head + text[_HEAD:][-_TAIL:].lower()
        if not _VERDICT_KEY.search(ends):
            return False
        try:
            return _reports_failure(json.loads(text)) or _in_envelope(ends)
        except (ValueError, RecursionError):
            return bool(re.match(r"\s*\{\s*['\"]error['\"]:\s*['\"{]", head)) or _in_envelope(ends)
    if _OPENING.match(head):
        return True
    tail = text[-_TAIL:].lower()
    for edge in (head[:_TAIL].lstrip().partition("\n")[0], tail.rstrip().rpartition("\n")[2]):
        if ("exit" in edge or "return" in edge) and (status := _EXIT_STATUS.search(edge)):
            return int(status[1]) != 0
    if _in_envelope(head + tail):
        return True
    if len(text) > _HEAD or head.lstrip().startswith(("[{", "[[", '["')):
        return False
    line = _LEADING_LABELS.sub("", head, count=1).partition("\n")[0]
    return bool(_COMPLAINT.search(line)) and not _ALL_WELL.search(line)


def went_wrong(result: Result) -> bool:
    """Also when the flag says that all is well: many loops return a tool's error as an ordinary string."""
    return result.failed or (result.is_error is False and looks_failed(result.text))


def looks_pending(result: Result) -> bool:
    """Whether the result says that the work is still going on."""
    text = result.text
    head = text[:_HEAD].lower()
    if result.running or _is_busy(text[: 5 * _HEAD].lower()):
        return True
    # A record can be "pending" too, such as an order; a job's status is brief, or says that it is a job.
    if ("stat" in head or "phase" in head) and _MAYBE_BUSY.search(head):
        return len(text) < _SHORT // 2 or bool(_JOB.search(f"{result.name} {head}"))
    return len(text) < _SHORT // 2 and bool(_BRIEFLY_BUSY.search(head)) and not went_wrong(result)


def says_missing(text: str) -> bool:
    """Whether an error says that something it was asked for does not exist."""
    return _MISSING.search(text, 0, 2 * _HEAD) is not None


def names_field(text: str, path: str) -> bool:
    """Whether an error speaks of what an argument is for, as "no such order" does of `order_id`."""
    field = re.sub(r"\[\d+\]", "", path).rpartition(".")[2]
    subject = [word.removesuffix("s") for word in words_of(field) if word not in _FIELD_SUFFIXES]
    return bool(subject) and set(subject) <= {word.removesuffix("s") for word in words_of(text[:_HEAD])}


def says_malformed(text: str) -> bool:
    """Whether an error is about the form of the call, which nothing in the world can mend."""
    return _MALFORMED.search(text, 0, _HEAD) is not None


def _in_envelope(text: str) -> bool:
    return "error" in text and _ENVELOPE.search(text) is not None


def _is_busy(text: str) -> bool:
    return any(clue in text for clue in _BUSY_CLUES) and _BUSY.search(text) is not None


def _reports_failure(document: dict[str, Any]) -> bool:
    fields = {key.lower().replace("_", ""): value for key, value in document.items()}
    if any(fields.get(key) is False for key in ("success", "ok")):
        return True
    if any(
        isinstance(fields.get(key), str | dict | list | bool) and fields[key]
        for key in ("error", "iserror", "exception")
    ):
        return True
    if isinstance(fields.get("errors"), list) and fields["errors"] and not fields.get("data"):
        return True
    if any(isinstance(fields.get(key), int) and fields[key] for key in ("exitcode", "returncode")):
        return True
    status = fields.get("statuscode", fields.get("status"))
    if isinstance(status, int):
        return 400 <= status < 600
    # A record whose own status is "failed" was looked up well.
    return status == "error" or (status in ("failed", "failure") and next(iter(fields)) == "status")
