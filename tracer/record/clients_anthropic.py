"""Watching an Anthropic client, its Bedrock and Vertex kinds too, through the SDK's middleware."""

import copy
from typing import Any

import anthropic
from pydantic_core import to_json

from tracer.record.clients import Watch, Watcher
from tracer.wire import api_for


def watched(client: Any, watcher: Watcher) -> Any:
    if any(isinstance(each, _Middleware) and each.watcher is watcher for each in client.middleware):
        return client
    return client.with_middleware(_Middleware(watcher))


class _Middleware(anthropic.Middleware):
    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher

    def handle(self, request: anthropic.APIRequest, call_next: anthropic.CallNext) -> Any:
        watch, request = self._begin(request)
        if watch is None:
            return call_next(request)
        try:
            reply = call_next(request)
        except BaseException as error:
            _failed(watch, request, error)
            raise
        _answered(watch, reply.http_response)
        return reply

    async def handle_async(self, request: anthropic.APIRequest, call_next: anthropic.AsyncCallNext) -> Any:
        watch, request = self._begin(request)
        if watch is None:
            return await call_next(request)
        try:
            reply = await call_next(request)
        except BaseException as error:
            _failed(watch, request, error)
            raise
        _answered(watch, reply.http_response)
        return reply

    def _begin(self, request: anthropic.APIRequest) -> tuple[Watch | None, anthropic.APIRequest]:
        api = api_for(request.method.upper(), request.url)
        watch = Watch(self.watcher, "" if api is None else api.name, request.headers)
        if watch.labels:
            # Not `request.copy()`, which would copy the whole history.
            headers = {**request.headers, **dict.fromkeys(watch.labels, anthropic.omit)}
            request = copy.copy(request)
            request.options = request.options.model_copy(update={"headers": headers})
        if api is None or not isinstance(body := request.json, dict):
            return None, request
        watch.exchange.implied = {name: body[name] for name in ("model", "stream") if body.get(name)}
        if self.watcher.gate is not None:
            _describe(watch, request)
            self.watcher.gate(watch.exchange)
        return watch, request


def _describe(watch: Watch, request: anthropic.APIRequest) -> None:
    """For when the bytes on the wire are not at hand."""
    watch.asking(request.url, request.headers, to_json(request.json, fallback=str))


def _answered(watch: Watch, response: Any) -> None:
    sent = response.request
    watch.asking(sent.url, sent.headers, sent.read())
    watch.answered(response)


def _failed(watch: Watch, request: anthropic.APIRequest, error: BaseException) -> None:
    if isinstance(error, anthropic.APIConnectionError):
        watch.asking(error.request.url, error.request.headers, error.request.read())
    elif isinstance(error, Exception):
        return  # nothing was sent
    else:
        _describe(watch, request)
    watch.failed(error)
