"""Servers for tests of recording. The upstreams share no code with the proxy."""

import contextlib
import http.client
import itertools
import json
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import tracer
from tests.support import MODEL
from tracer.model import Usage
from tracer.proxy.mounts import Mounts
from tracer.proxy.recording import recorded
from tracer.proxy.server import Server
from tracer.record.recorder import Recorder
from tracer.record.tracker import Labels
from tracer.wire import ANTHROPIC, Answer, Reply, api_for

PATIENCE = 60
"""How long to wait for something that is sure to happen."""
QUESTION = {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}
STREAM = {"content-type": "text/event-stream"}
_ids = itertools.count()


class Visit(BaseHTTPRequestHandler):
    """One request to an upstream, with the means to answer it well or badly."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, self.body))
        self.server.script(self)

    do_GET = do_HEAD = do_DELETE = do_CONNECT = do_POST

    def log_message(self, *_):
        pass

    @property
    def json(self):
        return json.loads(self.body)

    def begin(self, headers=STREAM, status=200):
        self.send_response_only(status)
        sized = "content-length" in headers
        for name, value in {**headers, **({} if sized else {"transfer-encoding": "chunked"})}.items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data):
        """An empty one ends the body."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def send(self, body, headers=None, status=200):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.begin({**(headers or {"content-type": "application/json"}), "content-length": str(len(body))}, status)
        self.wfile.write(body)

    def answer(self, *content, **fields):
        """In the API and the form that were asked for."""
        api = api_for("POST", self.path) or ANTHROPIC
        response = api.write_response(Answer(document(api, *content, **fields)), stream=self.json.get("stream"))
        self.send(response.body, response.headers)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.rfile.close()
        self.connection.close()

    def wait_for_hangup(self):
        self.close_connection = True
        with contextlib.suppress(OSError):
            self.rfile.read()


def document(api, *content, **fields):
    usage = Usage(input_tokens=10, output_tokens=5, cache_read_tokens=0)
    return api.write_reply(Reply(list(content), **{"id": f"r_{next(_ids)}", "model": MODEL, "usage": usage, **fields}))


def events(api, *content):
    """A streamed answer, one event a piece."""
    return [each + b"\n\n" for each in api.write_stream(Answer(document(api, *content))).split(b"\n\n") if each]


class _Upstream(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Tests break connections on purpose."""


@contextlib.contextmanager
def upstream(script, tls=None):
    """`script` gets each Visit; or it is a list of such functions, one a request. `.seen` has the requests."""
    server = _Upstream(("127.0.0.1", 0), Visit)
    steps = iter(script) if isinstance(script, list) else itertools.repeat(script)
    server.script, server.seen = lambda visit: next(steps)(visit), []
    server.url = f"http://127.0.0.1:{server.server_port}"
    if tls is not None:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def answers(*turns):
    """A script that gives these contents in turn."""
    return [lambda visit, content=content: visit.answer(*content) for content in turns]


@contextlib.contextmanager
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@contextlib.contextmanager
def proxy_to(url, openai_url=None, **options):
    """The real proxy and recorder, writing to the test's database."""
    mounts = Mounts.choose(url, openai_url or url)
    recorder = Recorder(tracer.open().path, Labels("proxy"))
    with contextlib.closing(recorder), Server(recorded(mounts, recorder), mounts=mounts, **options) as server:
        yield server


@contextlib.contextmanager
def proxied(script):
    """A proxy before a scripted upstream, whose requests are in `.seen`."""
    with upstream(script) as model, proxy_to(model.url) as proxy:
        proxy.seen = model.seen
        yield proxy


def connect(url):
    return contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE))


def ask(connection, body=QUESTION, path="/v1/messages", headers=None, method="POST"):
    """The response, with its body unread and undecoded."""
    connection.request(method, path, body if isinstance(body, bytes) else json.dumps(body), headers or {})
    return connection.getresponse()


def post(url, *arguments, **options):
    with connect(url) as connection:
        response = ask(connection, *arguments, **options)
        return response.status, response.read()


def stored_runs():
    """Oldest first."""
    database = tracer.open()
    return [database.load(row["id"]) for row in reversed(database.runs())]


def kinds(run):
    return " ".join(step.kind for step in run.steps if step.kind != "setup")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value
