"""What the model saw at a turn, and what was new in it."""

from collections.abc import Iterator
from typing import cast

from tracer.analysis.detail_text import Section, block_sections, changed_lines, facts, json_section, text_section
from tracer.analysis.diff_text import ABSENT, short_diff
from tracer.model import Exchanged, Json, Request, Run, Setup, Step, Turn
from tracer.text import number, plural
from tracer.wire import APIS

_EXCHANGES = ("turn", "attempt")
_SHOWN_APART = ("system", "instructions", "tools")


def exchange_for(run: Run, step: Step) -> Exchanged | None:
    """The request that a step belongs to: the one that asked for a call, or the first that carried a result."""
    direction = -1 if step.kind in ("call", "decision") and not step.context else 1
    for way in (direction, -direction):
        if (found := run.steps.seek(step.index, way, kinds=_EXCHANGES)) is not None:
            return cast(Exchanged, run.steps[found])
    return None


class Contexts:
    """Remembers the chain of requests, so that only the first look at a late turn has to read it."""

    def __init__(self) -> None:
        self._requests: dict[int, Request] = {}

    def whole(self, run: Run, step: Exchanged) -> Iterator[Section]:
        """Messages are read only as far as the sections are."""
        places = self.places(run, step.index)
        turn = step if isinstance(step, Turn) else None
        sent, setup = step.request.sent, step.setup
        about = {
            "messages": number(len(places)) + ("" if sent is None else f" ({sent} sent, the rest held by the server)"),
            "tokens": number(turn.context_tokens if turn else None),
            "cleared": f"{turn.cleared_tokens:,} tokens, by the server" if turn and turn.cleared_tokens else None,
            "tools": number(len(setup.tools) if setup and setup.tools is not None else None),
        }
        yield facts(f"What the model saw at turn {step.turn}", about)
        if setup and setup.system:
            yield text_section("System prompt", setup.system)
        for count, place in enumerate(places, 1):
            yield from _message(step, count, run.messages[place])
        yield json_section("Parameters", _parameters(step))

    def changes(self, run: Run, step: Exchanged) -> Iterator[Section]:
        earlier = run.steps.seek(step.index - 1, -1, kinds=("turn",))
        if earlier is None:
            yield Section(f"Turn {step.turn}", "This is the first request, so all of its context is new.")
            return
        before = cast(Turn, run.steps[earlier])
        old, new = self.places(run, earlier), self.places(run, step.index)
        gone, come = set(old) - set(new), set(new) - set(old)
        tokens = step.context_tokens if isinstance(step, Turn) else None
        grown = f" ({tokens - before.context_tokens:+,})" if tokens and before.context_tokens else ""
        about = {
            "added": plural(len(come), "message"),
            "removed": plural(len(gone), "message") if gone else None,
            "tokens": number(tokens) + grown,
        }
        yield facts(f"From turn {before.turn} to turn {step.turn}", about)
        if before.setup_step != step.setup_step:
            yield from _setup_changes(before.setup or Setup(), step.setup or Setup())
        if _parameters(before) != _parameters(step):
            was, now = [json_section("", _parameters(each)).text for each in (before, step)]
            yield changed_lines("Parameters changed", short_diff(was, now))
        for sign, chosen, places in (("+", come, new), ("-", gone, old)):
            for count, place in enumerate(places, 1):
                if place in chosen:
                    for section in _message(step, count, run.messages[place]):
                        yield section._replace(title=f"{sign} {section.title}")

    def places(self, run: Run, index: int | None) -> list[int]:
        chain = []
        while index is not None:
            if index not in self._requests:
                request = cast(Exchanged, run.steps[index]).request
                self._requests[index] = Request(api=request.api, base=request.base, history=request.history)
            chain.append(self._requests[index])
            index = chain[-1].base
        places: list[int] = []
        for request in reversed(chain):
            places = request.places(places)
        return places


def _parameters(step: Exchanged) -> Json:
    return {name: value for name, value in step.request.params.items() if name not in _SHOWN_APART}


def _message(step: Exchanged, count: int, raw: Json) -> Iterator[Section]:
    message = APIS[step.request.api].read_message(raw)
    role = message.role.capitalize()
    for section in list(block_sections(role, message.blocks, calls=True)) or [json_section(role, raw)]:
        yield section._replace(title=f"{count}. {section.title}")


def _setup_changes(old: Setup, new: Setup) -> Iterator[Section]:
    if old.system != new.system:
        yield changed_lines("System prompt changed", short_diff(old.system or ABSENT, new.system or ABSENT))
    was, now = ({tool.name: tool.model_dump(exclude_none=True) for tool in each.tools or ()} for each in (old, new))
    for name in {**was, **now}:
        if was.get(name) != now.get(name):
            before, after = [json_section("", each[name]).text if name in each else ABSENT for each in (was, now)]
            how = "changed" if name in was and name in now else "removed" if name in was else "added"
            yield changed_lines(f"Tool {name} {how}", short_diff(before, after))
