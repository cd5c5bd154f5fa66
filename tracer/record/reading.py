"""From an exchange's bytes to masked messages and an answer, with work only for what is new in it."""

import contextlib
import secrets
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from xxhash import xxh3_128_digest

from tracer.jsonio import decode, encode
from tracer.model import Failure, Json, Response
from tracer.record import logprobs
from tracer.record.exchange import Exchange
from tracer.record.secrets import Masker
from tracer.wire import APIS, Answer, Api, Params, Reply, WireError, WireMessage
from tracer.wire.sse import STREAM_TYPE, read_events

LARGEST_BODY = 256 * 2**20
"""After decompression."""
_MOST_REFERABLE = 2000
_MISSHAPEN = (ValueError, TypeError, AttributeError, LookupError, RecursionError)

# Only these headers are kept, so that no credential can be stored under a name that we did not think of.
_REQUEST_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta", "user-agent")
_RESPONSE_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


@dataclass(slots=True, weakref_slot=True, eq=False)
class RequestParams:
    raw: Json
    meaning: Params


@dataclass(slots=True)
class Asked:
    """A request. Equal bytes give the very same message and params objects while anything holds them."""

    api: Api
    params: RequestParams
    meaning: Params
    messages: list[WireMessage]
    headers: dict[str, str]


@dataclass(slots=True)
class Outcome:
    reply: Reply
    response: Response | None
    request_id: str | None
    failure: Failure | None = None
    error_type: str | None = None
    error: str = ""


def decoded(chunks: list[bytes], headers: dict[str, str]) -> bytes:
    """A body without its content encoding; of a broken one, as much as can be read."""
    body = b"".join(chunks)
    if "content-encoding" not in headers:
        return body
    import httpx2

    encoded = httpx2.Response(
        200, headers={"content-encoding": headers["content-encoding"]}, stream=httpx2.ByteStream(body)
    )
    plain = bytearray()
    with contextlib.suppress(httpx2.DecodingError):
        for piece in encoded.iter_bytes():
            plain += piece
            if len(plain) > LARGEST_BODY:
                raise WireError(f"a body is over {LARGEST_BODY >> 20} MB once decompressed")
    return bytes(plain)


class Reader:
    def __init__(self) -> None:
        self.masker = Masker()
        self._seed = secrets.randbits(64)
        self._messages: dict[str, WeakValueDictionary[bytes, WireMessage]] = {}
        self._params: WeakValueDictionary[tuple[str, bytes], RequestParams] = WeakValueDictionary()
        self._referable: OrderedDict[str | None, Json] = OrderedDict()
        """The messages of recent answers, for clients that send back only their ids."""

    def request(self, exchange: Exchange) -> Asked:
        """Raises `WireError` for a body that is not a request."""
        api, headers = APIS[exchange.api], exchange.request_headers
        self.masker.learn_request(exchange.url, headers)
        try:
            fields, messages = _split(decoded([exchange.request_body], headers), api)
            fields |= {key: encode(value) for key, value in exchange.implied.items() if key not in fields}
            params = self._read_params(fields, api)
            kept = {name: self.masker.text(headers[name]) for name in _REQUEST_HEADERS if name in headers}
            return Asked(api, params, *api.lift_system(params.meaning, self._read_messages(messages, api)), kept)
        except _MISSHAPEN as error:
            # Not the error's text: a validation error quotes its input.
            raise WireError(f"the request is not of the {api.name} API's shape ({type(error).__name__})") from None

    def outcome(self, exchange: Exchange) -> Outcome:
        api, headers = APIS[exchange.api], exchange.response_headers
        broke: Failure | None = None if exchange.ending == "complete" else exchange.ending
        if exchange.status is None:
            return Outcome(Reply(), None, None, broke or "unreachable", error=self.masker.text(exchange.error))
        kept = {name: self.masker.text(headers[name]) for name in _RESPONSE_HEADERS if name in headers}
        body = decoded(exchange.chunks, headers)
        # The SDKs read a stream whatever it is labelled, so some servers get away with no label or a wrong one.
        if body.startswith((b"event:", b"data:")) and STREAM_TYPE not in kept.get("content-type", ""):
            kept["content-type"] = STREAM_TYPE
        response = Response(exchange.status, kept, body)
        answer, response = self._masked(api, api.read_response(response), response)
        request_id = headers.get("request-id") or headers.get("x-request-id") or headers.get("x-amzn-requestid")
        outcome = Outcome(Reply(), response, request_id, answer.failure)
        if answer.document is not None:
            try:
                outcome.reply = api.read_reply(answer.document)
                self._remember(outcome.reply)
            except _MISSHAPEN:
                outcome.failure = answer.failure or "unreadable"
        if answer.error is not None:
            outcome.error_type, outcome.error = api.read_error(answer.error)
        elif broke and outcome.failure in ("cut_short", "unreadable"):
            outcome.failure, outcome.error = broke, self.masker.text(exchange.error)
        elif outcome.failure in ("http_error", "unreadable"):
            outcome.error = response.body[:500].decode(errors="replace")
        return outcome

    def _read_params(self, fields: dict[str, Any], api: Api) -> RequestParams:
        source = b"{%s}" % b",".join(b"%s:%s" % (encode(key), raw) for key, raw in fields.items())
        key = api.name, xxh3_128_digest(source, self._seed)
        params = self._params.get(key)
        if params is None:
            raw = self.masker.params(decode(source))
            params = self._params[key] = RequestParams(raw, api.read_params(raw))
        return params

    def _read_messages(self, sources: list[Any], api: Api) -> list[WireMessage]:
        known, seed = self._messages.setdefault(api.name, WeakValueDictionary()), self._seed
        messages = []
        for source in sources:
            message = known.get(key := xxh3_128_digest(source, seed))
            if message is None:
                message = known[key] = self._read_message(logprobs.masked(decode(bytes(source)), self.masker), api)
            messages.append(message)
        return messages

    def _read_message(self, raw: Json, api: Api) -> WireMessage:
        message = api.read_message(self._referable.get(api.reference(raw), raw))
        message.raw = raw
        return message

    def _remember(self, reply: Reply) -> None:
        self._referable.update({each["id"]: each for each in reply.messages if isinstance(each.get("id"), str)})
        while len(self._referable) > _MOST_REFERABLE:
            self._referable.popitem(last=False)

    def _masked(self, api: Api, answer: Answer, response: Response) -> tuple[Answer, Response]:
        """A key can be split over stream events, so a body that holds one is written again from the masked answer."""
        if answer.document is None and answer.error is None and not answer.leftovers:
            # In what cannot be parsed, there is no telling what `logprobs` spell.
            text = self.masker.text(logprobs.FIELD.split(response.body, 1)[0].decode(errors="surrogateescape"))
            return answer, Response(response.status, response.headers, text.encode(errors="surrogateescape"))
        found = [answer.document, answer.error, answer.leftovers]
        masked: list[Any] = logprobs.masked(found, self.masker)
        if masked is found and not self._events_spell_a_secret(response):
            return answer, response
        answer = Answer(masked[0], answer.failure, masked[1])
        try:
            body = api.write_response(answer, stream=response.is_stream).body
        except _MISSHAPEN:
            body = encode(masked)
        return answer, Response(response.status, response.headers, body)

    def _events_spell_a_secret(self, response: Response) -> bool:
        """The `logprobs` of a stream's deltas are no part of its answer."""
        if not (response.is_stream and logprobs.FIELD.search(response.body)):
            return False
        return logprobs.spell_a_secret([event for _, event in read_events(response.body)], self.masker)


def _split(body: bytes, api: Api) -> tuple[dict[str, Any], list[Any]]:
    """The body's fields and its messages, each still as JSON text: most of them have been read before."""
    with contextlib.suppress(msgspec.DecodeError):
        fields = _split_object(body)
        if sources := _split_list(fields.pop(api.history_field, b"[]")):
            return fields, sources
    # Either there is no list of messages, or there is a lone surrogate, which msgspec refuses and clients do send.
    params, messages = api.split_request(decode(body))
    encoded = {key: encode(value) for key, value in params.items()}
    return encoded, [encode(message) for message in messages]
