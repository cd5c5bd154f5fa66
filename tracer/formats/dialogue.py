"""What the formats that hold messages rather than HTTP exchanges share."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from xxhash import xxh3_128_hexdigest

from tracer import jsonio
from tracer.model import Block, Failure, Json, Notice, Request, Run, Tool, Turn, Usage
from tracer.record.builder import RunBuilder
from tracer.wire import ANTHROPIC, Api, Params, Reply, WireMessage

Family = Callable[[], list[Run]]
"""Builds runs that belong together, parents first. Readers yield these, so that processes can share one file."""

_YEAR_2200 = 7_258_118_400


def run_id(*facts: Any) -> str:
    """The same facts give the same id, which is how a second import knows a run."""
    return xxh3_128_hexdigest(jsonio.encode(facts, sort_keys=True))[:12]


def moment(value: Any) -> float | None:
    """Seconds since the epoch, from ISO 8601 or from a count in any unit from seconds to nanoseconds."""
    if isinstance(value, str):
        try:
            if value.isdigit():
                return moment(int(value))
            when = datetime.fromisoformat(value)
        except ValueError:
            return None
        seconds = (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
        return seconds if 0 < seconds < _YEAR_2200 else None
    if not isinstance(value, int | float):
        return None
    for unit in (1, 10**3, 10**6, 10**9):
        if 0 < value < _YEAR_2200 * unit:
            return float(value / unit)
    return None


def elapsed_ms(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None or end < start else round((end - start) * 1e6) / 1000


def usage_of(prompt: Any, output: Any, cache_read: Any, cache_write: Any, cost: Any) -> Usage:
    """From figures whose `prompt` should include cached tokens. One that is too small to include them does not."""
    prompt, output, cache_read, cache_write = (
        None if count is None else int(count) for count in (prompt, output, cache_read, cache_write)
    )
    cached = (cache_read or 0) + (cache_write or 0)
    return Usage(
        input_tokens=prompt - cached if prompt is not None and prompt >= cached else prompt,
        output_tokens=output,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        cost_usd=float(cost) if cost is not None and 0 <= float(cost) < 1e9 else None,
    )


def tool_of(definition: Json) -> Tool:
    """From a definition in any of the spellings that logs use."""
    fields = definition.get("function") or definition
    schemas = (fields.get(key) for key in ("input_schema", "parameters", "inputSchema"))
    schema = next((each for each in schemas if isinstance(each, dict)), None)
    name = fields.get("name") or definition.get("type") or "?"
    return Tool(name=name, description=fields.get("description"), input_schema=schema)


def reply_of(content: list[Block], **fields: Any) -> Reply:
    return Reply(content=content, messages=[{"role": "assistant", "content": content}], **fields)


class Dialogue:
    """One run, built from what each side says. Input must be masked."""

    def __init__(self, run: Run, api: Api = ANTHROPIC) -> None:
        self.run, self.api = run, api
        self.builder = RunBuilder(run)
        self.params: Json = {}

    def set_up(self, model: str | None, system: str | None, tools: list[Tool] | None) -> None:
        """Empty `tools` means unknown: logs leave them out."""
        offered = [tool.model_dump(exclude_none=True) for tool in tools or ()]
        params = {key: value for key, value in (("model", model), ("system", system), ("tools", offered)) if value}
        if params != self.params or self.builder.setup is None:
            self.params = params
            self.builder.configure(Params(model=model, system=system or None, tools=tools or None))

    def unseen(self, text: str, *, prompt_only: bool = False) -> None:
        self.builder.notice(Notice(reason="unseen", text=text, prompt_only=prompt_only))

    def hear(self, *messages: Json) -> None:
        """What the client adds after the last answer."""
        self.builder.extend([self.api.read_message(message) for message in messages])

    def start_over(self, *messages: Json) -> None:
        """The client replaces the whole history."""
        self.builder.sync([self.api.read_message(message) for message in messages])
        self.builder.history.forget_past()

    def answer(
        self,
        reply: Reply,
        said: list[WireMessage] | None = None,
        duration_ms: float | None = None,
        request_id: object = None,
    ) -> Turn:
        request = self._request()
        return self.builder.turn(self.api, request, reply, said=said, duration_ms=duration_ms, request_id=request_id)

    def fail(self, failure: Failure, partial: Reply | None = None, **fields: Any) -> None:
        self.builder.attempt(self.api, self._request(), partial or Reply(), failure=failure, **fields)

    def _request(self) -> Request:
        if self.builder.history.offered:  # the model goes on with nothing said in between
            self.builder.extend([])
        return self.builder.request(self.api, self.params)
