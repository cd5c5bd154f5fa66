"""Reading a loop's next request for the price of its new messages."""

from dataclasses import replace

from tracer.jsonio import encode
from tracer.record.exchange import Exchange
from tracer.record.reading import Asked, Reader


class GrowthReader(Reader):
    """Most requests are the one before, byte for byte, with more messages at the end of its history."""

    _last: tuple[Asked, bytes] | None = None

    def request(self, exchange: Exchange) -> Asked:
        asked = self._grown(exchange) or super().request(exchange)
        self._last = (asked, exchange.request_body) if asked.messages and not asked.meaning.server_held else None
        return asked

    def _grown(self, exchange: Exchange) -> Asked | None:
        if self._last is None or self._last[0].api.name != exchange.api:
            return None
        (before, old), new = self._last, exchange.request_body
        final = encode(before.messages[-1].raw)
        if (start := old.rfind(final + b"]")) < 0:
            return None
        end = start + len(final)
        stop = len(new) - (len(old) - end)
        if not (
            stop > end and new[end] == ord(",") and new.startswith(memoryview(old)[:end]) and new[stop:] == old[end:]
        ):
            return None
        body = b'{"%s":[%s]}' % (before.api.history_field.encode(), new[end + 1 : stop])
        added = super().request(replace(exchange, request_body=body))
        if added.params.raw or added.meaning.system:  # more was added than messages, or they read as a system prompt
            return None
        return replace(before, messages=before.messages + added.messages, headers=added.headers)
