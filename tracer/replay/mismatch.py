"""Saying how a request departs from the recording: the turn, the path and a short diff."""

from itertools import zip_longest
from typing import Any

from tracer.analysis.diff_text import ABSENT, first_difference, short_diff
from tracer.model import Call
from tracer.replay.content import Link, Part, Terms
from tracer.replay.masks import Masks
from tracer.replay.tape import Entry, Tape
from tracer.text import one_line, plural

_MOST_NAMED = 5


def explain(tape: Tape, link: Link, terms: Terms, ignoring: str) -> str:
    """`ignoring` spells the setting that leaves a field out, with `{}` for its name."""
    if not tape.entries:
        return "The recording holds no request to a model."
    if alike := tape.alike(link, terms):
        times = plural(len(alike), "time")
        return f"The request for {tape.title(alike[-1])} came again, but the recording has it only {times}."
    entry = _nearest(tape, link, terms)
    if found := first_difference(entry.terms.value, terms.seen_by(entry.terms)):
        hint = f"To allow this, use {ignoring.format(one_line(found.path.partition('.')[0].partition('[')[0]))}."
        return _report(tape, entry, found.path, found.old, found.new, hint)
    recorded, sent = entry.link.since(), link.since()
    for old, new in zip_longest(recorded, sent):
        if old is None and entry.used:
            return f"The recording ends with {tape.title(entry)}, but the agent sent another request."
        if old is None or new is None or old[0].digest != new[0].digest:
            break
    if old and new and old[0].call != new[0].call:
        # One side lacks a result, which is not the same as having another.
        if old[0].call is not None and all(part.call != old[0].call for part, _, _ in sent):
            new = None
        elif new[0].call is not None:
            old = None
    part, message, block = new or old
    values = [ABSENT if each is None else {"role": each[0].role, **each[0].value} for each in (old, new)]
    found = first_difference(values[0], values[1], f"messages[{message}].content[{block}]")
    assert found is not None
    if found.path.endswith(".is_error"):  # the words say more than the flag
        found = found._replace(old=_flagged(values[0]), new=_flagged(values[1]))
    return _report(tape, entry, found.path + _subject(entry, part), found.old, found.new)


def unused(tape: Tape) -> str | None:
    left = [entry for entry in tape.entries if entry.required and not entry.used]
    if not left:
        return None
    if not any(entry.used for entry in tape.entries):
        return f"The agent never called the model. The recording has {plural(len(left), 'request')}."
    named = ", ".join(map(tape.title, left[:_MOST_NAMED])) + f" and {len(left) - _MOST_NAMED:,} more" * (
        len(left) > _MOST_NAMED
    )
    return f"The agent stopped before the recording did, and never asked for {named}."


def _nearest(tape: Tape, link: Link, terms: Terms) -> Entry:
    shared = {each.key: each.size for each in link.back()}

    def likeness(entry: Entry) -> tuple[Any, ...]:
        apart = []
        for each in entry.link.back():
            if each.key in shared:
                size = shared[each.key]
                break
            apart.append(each.key)
        else:
            size = 0
        shared.update(dict.fromkeys(apart, size))
        whole = size == entry.link.size
        return size, not entry.used, whole, entry.link.size == link.size, entry.required, entry.fits(terms)

    return max(tape.entries, key=likeness)


def _flagged(value: Any) -> str:
    return f"(is_error: {str(value['is_error']).lower()}) {value['content']}"


def _subject(entry: Entry, part: Part) -> str:
    calls = (step for step in entry.run.steps[entry.step.index :: -1] if isinstance(step, Call))
    call = next((call for call in calls if call.id == part.call), None)
    return "" if call is None else f", the result of {call.name}({call.summary()})"


def _report(tape: Tape, entry: Entry, path: str, old: Any, new: Any, hint: str = "") -> str:
    if Masks(True).hide(old)[0] == Masks(True).hide(new)[0]:
        hint = "Only times, UUIDs or temporary paths differ: use mask=True, or --mask on the command line."
    lines = [
        f"The request for {tape.title(entry)} departs from the recording",
        f"at {one_line(path, 200)} (- recorded, + now):",
        *(f"  {line}" for line in short_diff(old, new)),
        hint,
    ]
    return "\n".join(filter(None, lines))
