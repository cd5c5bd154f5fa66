import gzip
import json
import select
import socket
import ssl
import threading
import tracemalloc
import zlib

import brotli
import pytest
import trustme
import zstandard

from tests.support.network import (
    PATIENCE,
    QUESTION,
    STREAM,
    answers,
    ask,
    connect,
    document,
    events,
    post,
    proxied,
    proxy_to,
    stored_runs,
    upstream,
)
from tracer.demo.scripted import say, use
from tracer.errors import TracerError
from tracer.proxy import dial
from tracer.proxy.downstream import LARGEST_HEAD
from tracer.proxy.mounts import Mounts
from tracer.proxy.server import Server
from tracer.wire import ANTHROPIC


def hello(visit):
    visit.answer(say("Hello."))


def test_each_chunk_is_passed_on_before_the_next_is_sent():
    pieces, received = events(ANTHROPIC, say("Hello.")), threading.Semaphore(0)

    def in_lockstep(visit):
        visit.begin()
        for piece in [*pieces, b""]:
            assert received.acquire(timeout=PATIENCE)
            visit.chunk(piece)

    with proxied(in_lockstep) as proxy, connect(proxy.url) as connection:
        response = ask(connection)
        for piece in pieces:
            received.release()
            assert response.read(len(piece)) == piece
        received.release()
        assert response.read() == b""
    assert stored_runs()[0].turns[0].text == "Hello."


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstandard.compress)],
)
def test_compressed_bodies_pass_as_they_are_and_are_recorded(encoding, compress, stream):
    plain = ANTHROPIC.write_response(ANTHROPIC.read_stream(b"".join(events(ANTHROPIC, say("Hello.")))), stream=stream)
    answer, question = compress(plain.body), compress(json.dumps(QUESTION).encode())
    with proxied(lambda visit: visit.send(answer, {**plain.headers, "content-encoding": encoding})) as proxy:
        assert post(proxy.url, question, headers={"content-encoding": encoding}) == (200, answer)
    assert proxy.seen[0][3] == question
    [run] = stored_runs()
    assert (run.name, run.turns[0].text) == ("Hi", "Hello.")


def test_other_paths_pass_through_unrecorded():
    with proxied(lambda visit: visit.send(visit.path.encode(), status=201)) as proxy:
        for method, path in [
            ("GET", "/v1/models?limit=1"),
            ("POST", "/v1/messages/count_tokens"),
            ("DELETE", "/a%2Fb"),
        ]:
            assert post(proxy.url, path=path, method=method) == (201, path.encode())
    assert stored_runs() == []


def test_labels_name_the_run_and_are_the_only_headers_held_back():
    headers = {"x-api-key": "k", "Anthropic-Beta": "b", "X-Tracer-Run": "refunds", "x-tracer-tags": "env=ci, v=2"}
    with proxied(hello) as proxy:
        post(proxy.url, headers=headers)
    assert set(proxy.seen[0][2]) == {"Host", "Accept-Encoding", "Content-Length", "x-api-key", "Anthropic-Beta"}
    [run] = stored_runs()
    assert (run.name, run.tags) == ("refunds", {"env": "ci", "v": "2"})


def test_each_mount_reaches_only_its_own_upstream():
    with (
        upstream(hello) as first,
        upstream(hello) as second,
        proxy_to(first.url + "/gate", second.url + "/v1") as proxy,
    ):
        for path in ("/openai/responses", "/openai/v1/responses", "/v1/messages", "/openaix", "/chat/completions"):
            post(proxy.url, path=path, headers={"x-forwarded-host": "127.0.0.1:1"})
    assert [each[1] for each in second.seen] == ["/v1/responses"] * 2
    assert [each[1] for each in first.seen] == ["/gate/v1/messages", "/gate/openaix", "/gate/chat/completions"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:9"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "page.test"},
        {"Host": "127.0.0.1.page.test:80"},
    ],
)
@pytest.mark.parametrize("path", ["/v1/messages", "/_tracer/decisions"])
def test_web_pages_and_foreign_hosts_are_refused(headers, path):
    with proxied(hello) as proxy:
        assert post(proxy.url, path=path, headers=headers)[0] == 403
        assert post(proxy.url, headers={"Host": f"localhost:{proxy.port}"})[0] == 200
    assert len(proxy.seen) == 1


def test_it_is_no_forward_proxy():
    with upstream(hello) as other, proxied(hello) as proxy:
        assert post(proxy.url, path=f"{other.url}/v1/messages")[0] == 403
        assert post(proxy.url, b"", path=f"127.0.0.1:{other.server_port}", method="CONNECT")[0] == 403
    assert proxy.seen == other.seen == []


def test_a_token_is_asked_of_every_request_and_goes_no_further(db):
    token = "a1b2c3d4e5f6a7b8"
    leaky = {**QUESTION, "messages": [{"role": "user", "content": f"BASE_URL=/_token/{token}"}]}
    with upstream(hello) as model, proxy_to(model.url, token=token) as proxy:
        assert post(proxy.url)[0] == 403
        assert post(proxy.url, headers={"x-tracer-token": token[:-1]})[0] == 403
        assert post(proxy.url, path="/_token/wrong/v1/messages")[0] == 403
        assert post(proxy.url, leaky, path=f"/_token/{token}/v1/messages")[0] == 200
        assert post(proxy.url, headers={"x-tracer-token": token, "Host": "host.docker.internal"})[0] == 200
    assert [(path, "x-tracer-token" in headers) for _, path, headers, _ in model.seen] == [("/v1/messages", False)] * 2
    assert "BASE_URL=/_token/[secret:" in stored_runs()[0].steps[1].text


def test_beyond_loopback_there_must_be_a_token():
    with pytest.raises(TracerError, match="--token"):
        Server(Mounts.choose(), host="0.0.0.0")


def test_a_client_records_its_own_decision():
    call = use("refund", amount=420)
    decision = {"call": call["id"], "verdict": "deny", "rule": "limit", "reason": "too much"}
    with proxied(answers([call])) as proxy:
        post(proxy.url)
        assert post(proxy.url, {**decision, "verdict": "maybe"}, "/_tracer/decisions")[0] == 400
        assert post(proxy.url, decision, "/_tracer/decisions")[0] == 200
    [stored] = stored_runs()[0].decisions
    assert (stored.verdict, stored.name, stored.reason) == ("deny", "refund", "too much")


def test_an_offer_of_http2_is_declined_and_the_body_kept():
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    with proxied(hello) as proxy, connect(proxy.url) as connection:
        for _ in range(2):
            assert b"Hello." in ask(connection, headers=offer).read()
    assert [json.loads(each[3]) for each in proxy.seen] == [QUESTION] * 2


def test_a_websocket_is_passed_through_both_ways():
    def shout(visit):
        assert (visit.headers["upgrade"], visit.headers["sec-websocket-key"]) == ("websocket", "abc")
        visit.wfile.write(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nfirst\n"
        )
        visit.wfile.write(visit.rfile.readline().upper())
        visit.close_connection = True

    with proxied(shout) as proxy, socket.create_connection(("127.0.0.1", proxy.port), PATIENCE) as client:
        client.sendall(
            b"GET /openai/responses HTTP/1.1\r\nHost: localhost\r\n"
            b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: abc\r\n\r\n"
        )
        with client.makefile("rb") as reader:
            head = b"".join(iter(reader.readline, b"\r\n"))
            assert head == b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            assert reader.readline() == b"first\n"
            client.sendall(b"\x81 not http\n")
            assert reader.read() == b"\x81 NOT HTTP\n"


def test_a_stream_with_no_length_and_no_label_ends_when_the_connection_does():
    body = b"".join(events(ANTHROPIC, say("Hello.")))

    def old_style(visit):
        visit.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)
        visit.close_connection = True

    with proxied(old_style) as proxy:
        assert post(proxy.url) == (200, body)
    [run] = stored_runs()
    assert run.responses[run.turns[0].index].headers == STREAM


@pytest.fixture
def tls(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    dial._tls.cache_clear()
    yield context
    dial._tls.cache_clear()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
def test_an_https_upstream_must_have_a_trusted_certificate(tls, variable, tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    with upstream(hello, tls) as model:
        with proxy_to(model.url.replace("http", "https")) as proxy:
            assert post(proxy.url)[0] == 200
        monkeypatch.delenv(variable)
        dial._tls.cache_clear()
        with proxy_to(model.url.replace("http", "https")) as proxy, pytest.raises(ConnectionError):
            post(proxy.url)
    assert len(model.seen) == 1


def test_https_goes_through_the_proxy_that_the_environment_names(tls, monkeypatch):
    def tunnel(visit):
        with socket.create_connection(("127.0.0.1", model.server_port)) as far:
            visit.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends = {far: visit.connection, visit.connection: far}
            while data := (ready := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[ready].sendall(data)

    with upstream(hello, tls) as model, upstream(tunnel) as corporate:
        monkeypatch.setenv("https_proxy", corporate.url.replace("//", "//me:pw@"))
        with proxy_to("https://model.test") as proxy:
            assert [post(proxy.url)[0] for _ in range(2)] == [200, 200]
    [(method, target, headers, _)] = corporate.seen
    assert (method, target, headers["proxy-authorization"]) == ("CONNECT", "model.test:443", "Basic bWU6cHc=")
    assert "proxy-authorization" not in model.seen[0][2]


def test_plain_http_goes_through_the_proxy_too(monkeypatch):
    with upstream(lambda visit: visit.send(document(ANTHROPIC))) as corporate:
        monkeypatch.setenv("http_proxy", corporate.url)
        with proxy_to("http://model.test:81") as proxy:
            assert post(proxy.url)[0] == 200
    assert corporate.seen[0][1] == "http://model.test:81/v1/messages"


@pytest.mark.parametrize(
    ("url", "direct"),
    [("https://a.corp.test", True), ("https://10.1.2.3", True), ("https://localhost", True), ("https://b.test", False)],
)
def test_no_proxy_names_what_is_reached_directly(url, direct, monkeypatch):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", ".corp.test, 10.0.0.0/8")
    assert (dial.proxy_for(dial.Address.of(url, "It")) is None) == direct


def test_the_body_of_a_request_without_the_token_is_not_held_in_memory():
    body = b" " * 2**25
    with proxy_to("http://127.0.0.1:1", token="0123456789abcdef") as proxy:
        tracemalloc.start()
        try:
            status, _ = post(proxy.origin, body)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert status == 403
    assert peak < len(body) / 4


def test_headers_without_end_are_refused():
    with proxy_to("http://127.0.0.1:1") as proxy, socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.settimeout(PATIENCE)
        client.sendall(b"POST / HTTP/1.1\r\nx-long: ".ljust(LARGEST_HEAD + 1, b"a"))
        assert client.recv(100).startswith(b"HTTP/1.1 413")
