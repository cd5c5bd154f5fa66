"""Whether work is still going on, and whether a call is waiting for it."""

import re
from functools import lru_cache

from tracer.analysis.effects import effect_of, runs_code, word_set, words_of
from tracer.analysis.patterns import Phrases, lazy
from tracer.analysis.provenance import Provenance
from tracer.analysis.provenance.values import values_of
from tracer.model import Call, Result

_HEAD, _BRIEF, _MOST_READ = 400, 150, 2000

_WORKING_ABROAD = (
    "läuft|in bearbeitung|en cours|en cola|en proceso|em andamento|处理中|排队中|运行中|进行中|処理中|実行中"
)
_WORKING = r"running|queued|in[ _-]?(?:progress|queue)|starting|provisioning|building|deploying|not[ _]ready|waiting"
_STATE = r"(?:status|state|phase)\W{1,6}"
_BUSY_STATE = Phrases(rf"{_STATE}(?:[a-z]+_)?(?:{_WORKING}|{_WORKING_ABROAD})")
_MAYBE_BUSY_STATE = lazy(
    rf"{_STATE}(?:(?!missing|warning|failing|nothing|string)[a-z]+ing\b|submitted|scheduled|started|202\b)"
)
_BUSY = Phrases(
    rf"still (?:{_WORKING}|pending|processing)|(?:done|ready|finished|completed?)\W{{1,5}}false"
    r"|(?:running|building)\W{1,5}true|not (?:yet )?(?:ready|finished|done|complete)|not available yet"
    r"|process (?:is )?running|running in (?:the )?background|no new output|check (?:back|again) (?:in|later)"
)
# Nearly every result has none of these, and looking for them is many times as fast as the patterns.
_STATE_CLUE = Phrases(rf"(?i){_STATE}")
_BRIEF_CLUE = Phrases(rf"{_WORKING}|pending|processing|is being|creating|{_WORKING_ABROAD}")
_BRIEFLY_BUSY = lazy(
    # As a state, and not as a field's name or as in "running shoes".
    rf"^\W*(?:{_WORKING}|pending|processing)\b(?![\"']:)"
    rf"|\b(?:{_WORKING}|pending|processing)\b(?![\"']:| (?!for|in|on|at|since|with|now|please)[a-z])"
    rf"|is being \w+ed\b|creating\b|{_WORKING_ABROAD}"
)
_JOB = lazy(r"job|task|operation|build|deploy|export|batch|workflow|pipeline|run_?id|progress|retry.after")
_RECORD = lazy(r"order|ticket|invoice|customer|booking|reservation|account")
# For these, "running" or "in progress" is how they stay.
_LASTING = lazy(r"ticket|issue|instance|container|(?:^|_)vms?$", re.IGNORECASE)
_LASTING_STATE = lazy(r"running|in[ _-]?progress")
_WATCHING = lazy(r"status|check|poll|wait", re.IGNORECASE)
_WORK = word_set("job task operation build deployment export import batch workflow pipeline run execution render")
_STATE_WORD = Phrases(r"(?i)(?:status|state|phase)[\\\"']*\s?[:=>]|\b(?:progress|percent\w*|eta)\W{1,5}\d")
# Systems have many names for work that goes on, and few for work that is over or that waits for a person.
_AT_REST = Phrases(
    r"(?i)(?:status|state|phase)\W{1,6}(?:[a-z]+_)?(?:done|complete|succe|finished|fail|error|killed|cancel|abort|stopped"
    r"|terminated|expired|timed?_?out|ready|ok\b|open|closed|resolved|to.?do|backlog|blocked|needs)"
    r"|(?:progress|percent\w*)\W{1,5}(?:100|1\.0)\b"
)
_BUSY_CELL = Phrases(
    r"(?im)(?:\t|  )(?:pending|queued|in_progress|\w*(?:creating|initializing)|terminating)(?:\t|  |$)"
)
_WAIT = Phrases(r"(?i)(?:\b|_)(?:sleep|wait|poll)(?:\b|_)")


def looks_pending(result: Result) -> bool:
    """Whether the result says that the work is still going on."""
    text = result.text[:_MOST_READ]
    head, is_brief = text[:_HEAD].lower(), len(text) < _BRIEF
    if result.running or _BUSY.occur_in(head):
        return True
    if _STATE_CLUE.occur_in(text):
        text, name = text.lower(), result.name or ""
        if _LASTING.search(name) and not (_WATCHING.search(name) or _JOB.search(name)):
            text = head = _LASTING_STATE.sub("_", text)
        if _BUSY_STATE.occur_in(text):
            return True
        # A record can be "pending" too, such as an order; a job's status is brief, or says that it is a job.
        if _MAYBE_BUSY_STATE.search(text):
            about = f"{result.name} {head}".lower()
            is_record = _RECORD.search(about) and not _WATCHING.search(name)
            return bool(_JOB.search(about)) or (is_brief and not is_record)
    return is_brief and not result.failed and _BRIEF_CLUE.occur_in(head) and bool(_BRIEFLY_BUSY.search(head))


def has_ended(result: Result) -> bool:
    return _AT_REST.occur_in(result.text[-_MOST_READ:])


def shows_job(call: Call, result: Result) -> bool:
    """Whether a call asks after work by its names and is told a state, whatever the state is called."""
    if runs_code(call):
        return "select " not in str(call.arguments).lower() and _BUSY_CELL.occur_in(result.text[:_MOST_READ])
    names = " ".join([call.name, *(call.arguments if isinstance(call.arguments, dict) else ())])
    return not _WORK.isdisjoint(words_of(names)) and _STATE_WORD.occur_in(result.text[:_MOST_READ])


def watches_job(call: Call, provenance: Provenance) -> bool:
    """Whether a call reads something that was handed out for work in the background."""
    values = {value.text for value in values_of(call, {}) if len(value.text) > 3 and " " not in value.text}
    if runs_code(call):
        values.update(re.findall(r"(?<=[ =])[\w-]*\d{3}[\w-]*", str(call.arguments)[:_HEAD]))
    sources = (provenance.source_of(value, call.index) for value in values)
    return any(isinstance(source, Result) and _starts_job(source) for source in sources)


def _starts_job(result: Result) -> bool:
    if looks_pending(result):
        return True
    is_receipt = len(result.text) < _BRIEF and not result.failed and effect_of(result.name or "") != "read"
    return is_receipt and "job" in words_of(result.text)


def waits(call: Call) -> bool:
    """Whether the call's purpose is to let time pass."""
    command = each.get("command") or each.get("action") if isinstance(each := call.arguments, dict) else None
    return _names_waiting(call.name) or (isinstance(command, str) and _WAIT.occur_in(command[:200]))


_names_waiting = lru_cache(maxsize=1024)(_WAIT.occur_in)
