"""What tests of every part share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tracer.demo.scripted import answer_to, say, use
from tracer.record.exchange import Exchange
from tracer.record.tracker import Labels, Tracker
from tracer.rules import Settings
from tracer.wire import ANTHROPIC, Answer

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("TRACER_TEST_DATA", ROOT.parent / "shared"))
needs_shared = pytest.mark.skipif(not (SHARED / "corpus").is_dir(), reason="the real traces are not here")

FULL_SIZE = bool(os.environ.get("TRACER_TEST_FULL_SIZE"))
"""The fault tests take minutes at the sizes that the docs promise, so by default they run small."""

MODEL = "claude-sonnet-4-5"
TRACER = [sys.executable, "-m", "tracer"]


def cli(*arguments, **options):
    """Run the real command in a process of its own."""
    return subprocess.run([*TRACER, *map(str, arguments)], capture_output=True, text=True, **options)


def result(call, content, **fields):
    return {"type": "tool_result", "tool_use_id": call["id"], "content": content, **fields}


def exchange(body, answer, *, headers=None, at=None):
    """A successful exchange. `answer` is the content, or fields of the message."""
    message = answer_to(body, answer)
    streamed = body.get("stream")
    return Exchange(
        "anthropic",
        "/v1/messages",
        headers or {},
        json.dumps(body).encode(),
        started_at=at,
        status=200,
        response_headers={"content-type": "text/event-stream" if streamed else "application/json"},
        chunks=[ANTHROPIC.write_stream(Answer(message)) if streamed else json.dumps(message).encode()],
    )


class Conversation:
    """A loop that resends its history, fed straight to a tracker."""

    def __init__(self, question="Help me.", *, tracker=None, settings=None, **params):
        self.tracker = tracker or Tracker(Labels("test"), settings or Settings())
        self.params = {"model": MODEL, "max_tokens": 1000, **params}
        self.messages = [{"role": "user", "content": question}]
        self.sent = []

    def turn(self, *content, **fields):
        self.sent.append({**self.params, "messages": list(self.messages)})
        self.live, _ = self.tracker.take(exchange(self.sent[-1], {"content": list(content), **fields}))
        self.messages.append({"role": "assistant", "content": list(content)})
        return self

    def user(self, content):
        self.messages.append({"role": "user", "content": content})
        return self

    def call(self, tool, arguments, returns, **result_fields):
        """One turn with one call, and its result."""
        block = use(tool, **arguments)
        return self.turn(block).user([result(block, returns, **result_fields)])

    def finish(self, answer="Done."):
        """End with an answer, unless it is `None`, and give the checked run."""
        if answer is not None:
            self.turn(say(answer))
        return self.tracker.finish(self.live)
