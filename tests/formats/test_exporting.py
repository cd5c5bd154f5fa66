import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import duckdb
import pytest
from click.testing import CliRunner
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tests.formats.samples import FOUND, STORY, anthropic_messages, load, recorded, story
from tracer.api.database import Database
from tracer.cli import tracer
from tracer.model import Decision
from tracer.store.writer import pack


def export(*arguments):
    return CliRunner().invoke(tracer, ["export", *map(str, arguments)])


@pytest.fixture(autouse=True)
def family(db):
    parent, child, other = recorded(), recorded(), recorded()
    parent.name, other.name = "support", "write to ada@example.org"
    child.parent, child.parent_call = parent.id, parent.calls[0].id
    call = parent.calls[1]
    fields = {"index": len(parent.steps), "turn": 2, "call": call.id, "call_step": call.index}
    parent.steps.append(Decision(verdict="deny", rule="limit", **fields))
    Database(db, create=True).store.write([pack(run, None) for run in (parent, child, other)])
    return parent, child


@pytest.mark.parametrize("kind", ["trace", "messages", "otlp"])
def test_a_run_goes_out_with_its_children_and_reads_back(kind, tmp_path):
    runs = load(tmp_path, export("support", "--format", kind).stdout_bytes)
    assert [story(run) for run in runs] == [STORY, STORY]
    assert runs[0].steps[0].system == "Be brief."
    assert runs[1].parent == (None if kind == "messages" else runs[0].id)
    assert len(load(tmp_path, export("--all", "--format", kind).stdout_bytes)) == 3


def test_a_file_is_replaced_only_by_force(tmp_path, db):
    path = tmp_path / "run.html"
    path.write_text("mine")
    assert (export("support", "-o", path).exit_code, path.read_text()) == (2, "mine")
    assert (export("nobody", "-o", path, "--force").exit_code, path.read_text()) == (2, "mine")
    assert export("support", "-o", db, "--force").exit_code == 2
    assert export("support", "-o", path, "--force").exit_code == 0
    assert path.read_text().lower().startswith("<!doctype html>")


@pytest.mark.parametrize("kind", ["trace", "messages", "otlp", "html"])
def test_scrubbing(kind):
    done = export("last", "--format", kind, "--scrub-pattern", r"ORD-\d+")
    assert "refund" in done.stdout
    assert "ada@example.org" not in done.stdout
    assert "ORD-48213" not in done.stdout


def test_duckdb_queries_the_whole_database(tmp_path):
    assert export("--format", "parquet", "-o", tmp_path / "out").exit_code == 0

    def rows(query):
        return duckdb.sql(query.replace("@", f"{tmp_path}/out/")).fetchall()

    assert rows("SELECT count(*), sum(turns), any_value(typeof(started_at)) FROM '@runs.parquet'") == [
        (3, 9, "TIMESTAMP WITH TIME ZONE")
    ]
    assert rows(
        """SELECT DISTINCT c.name, c.arguments ->> 'order_id', c.failed FROM '@findings.parquet' f
        JOIN '@calls.parquet' c ON c.run_id = f.run_id AND list_contains(f.calls, c.id) WHERE rule = 'invented-id'"""
    ) == [("refund", "ORD-48218", False)]
    assert rows("SELECT DISTINCT text FROM '@steps.parquet' WHERE kind = 'result' AND turn = 1") == [(FOUND,)]
    assert rows("SELECT verdict FROM '@decisions.parquet'") == [("deny",)]
    assert rows("SELECT sum(output_tokens) FROM '@turns.parquet'") == rows(
        "SELECT sum(output_tokens) FROM '@runs.parquet'"
    )


def test_one_parquet_table_of_one_run(tmp_path):
    (tmp_path / "calls").write_bytes(export("support", "--table", "calls").stdout_bytes)
    assert duckdb.read_parquet(str(tmp_path / "calls")).count("*").fetchall() == [(4,)]


@pytest.fixture
def collector():
    """Gives the answers in `answers` first, then accepts."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.seen.append((self.path, self.headers, ExportTraceServiceRequest.FromString(body)))
            status, answer = server.answers.pop(0) if server.answers else (200, b"")
            self.send_response(status)
            self.send_header("retry-after", "0")
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_a_collector_gets_one_trace_with_findings_and_decisions_as_events(collector):
    collector.answers.append((503, b""))
    done = export("support", "--endpoint", collector.url, "--headers", "authorization=Bearer%20x")
    assert done.stderr == "Sent 12 spans.\n"
    path, headers, request = collector.seen[1]
    assert (path, headers["authorization"]) == ("/v1/traces", "Bearer x")
    spans = request.resource_spans[0].scope_spans[0].spans
    by_id = {span.span_id: span for span in spans}
    assert (len({span.trace_id for span in spans}), len(spans[0].trace_id), len(by_id)) == (1, 16, 12)
    assert by_id[spans[6].parent_span_id].name == "execute_tool last_order"
    assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)
    events = {each.key: each.value.string_value for event in spans[4].events for each in event.attributes}
    assert (events["tracer.finding.value"], events["tracer.decision.verdict"]) == ("ORD-48218", "deny")
    written = json.loads(export("support", "--format", "otlp").stdout)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert [span["spanId"] for span in written] == [span.span_id.hex() for span in spans]


def test_a_collectors_refusal_is_an_error_without_the_credential(collector):
    partial = ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "too old"})
    collector.answers += [(401, b"who are you"), (200, partial.SerializeToString())]
    for words in ("HTTP 401 (who are you)", "rejected 2 spans (too old)"):
        done = export("support", "--endpoint", collector.url.replace("//", "//me:hunter22@"))
        assert (done.exit_code, words in done.stderr, "hunter22" in done.stderr) == (2, True, False)


@pytest.mark.parametrize("kind", ["trace", "messages", "otlp"])
def test_an_export_holds_nothing_that_a_terminal_obeys_or_that_ends_a_line(kind, tmp_path):
    text = "é \x1b[2J \x9b2J \x85 \u2028"
    path = tmp_path / "odd.json"
    path.write_text(json.dumps([{"role": "user", "content": "Hi."}, {"role": "assistant", "content": text}]))
    written = export(path, "--format", kind).stdout_bytes
    assert {char for char in written.decode() if not char.isprintable()} == {"\n"}
    assert load(tmp_path, written)[0].turns[0].text == text


def test_export_and_check_both_put_a_sub_agent_right_after_its_parent(family, db, tmp_path):
    (parent, first), second, grandchild = family, recorded(), recorded()
    second.parent, grandchild.parent = parent.id, first.id
    Database(db).store.write([pack(run, None) for run in (second, grandchild)])
    in_order = [run.id for run in (parent, first, grandchild, second)]
    assert [run.id for run in load(tmp_path, export(parent.id).stdout_bytes)] == in_order
    findings = json.loads(CliRunner().invoke(tracer, ["check", parent.id, "--json"]).stdout)
    assert list(dict.fromkeys(finding["run_id"] for finding in findings)) == in_order


@pytest.mark.parametrize("kind", ["trace", "messages", "otlp"])
def test_numbers_that_json_lacks_go_out_as_null(kind, tmp_path):
    messages = anthropic_messages()
    messages[1]["content"][0]["input"] = {"odd": [float("nan"), float("inf"), -float("inf")], "word": "NaN"}
    (path := tmp_path / "odd.json").write_text(json.dumps(messages))
    exported = export(path, "--format", kind).stdout
    assert "Infinity" not in exported
    assert load(tmp_path, exported)[0].calls[0].arguments == {"odd": [None] * 3, "word": "NaN"}
    shown = CliRunner().invoke(tracer, ["show", str(path), "--json"]).stdout
    assert "NaN" in json.dumps(json.loads(shown, parse_constant=pytest.fail))


@pytest.mark.parametrize("kind", ["trace", "messages"])
def test_a_call_id_with_a_lone_surrogate_still_pairs_with_its_result(kind, tmp_path):
    (path := tmp_path / "odd.json").write_text(json.dumps(anthropic_messages()).replace('"c1"', r'"c\ud83d"'))
    assert CliRunner().invoke(tracer, ["import", str(path)]).exit_code == 0
    (run,) = load(tmp_path, export("odd", "--format", kind).stdout_bytes)
    assert (story(run), run.calls[0].id) == (STORY, "c\ud83d")
