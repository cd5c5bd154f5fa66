import json

import pytest

from tests.formats import samples
from tests.formats.samples import Session, lines, load, session, tool_result, tool_use
from tests.support import cli
from tracer.api.database import Database
from tracer.errors import TracerError
from tracer.formats import read_families
from tracer.formats.source import Source
from tracer.model import Attempt, Notice


def reasons(run):
    return [notice.reason for notice in run.of_type(Notice)]


def test_rows_of_one_answer_are_one_turn_even_with_results_between(tmp_path):
    rows = Session().user("Go.").answer(tool_use("a", "Read", {}), "m1", output_tokens=1)
    rows.user([tool_result("a", "one")]).answer(tool_use("b", "Grep", {}), "m1", output_tokens=90)
    rows.add("attachment", attachment={"type": "todo_reminder", "content": "Keep a list."})
    rows.user([tool_result("b", "two")]).answer("Done.")
    (run,) = load(tmp_path, str(rows) * 2)
    assert [step.kind for step in run.steps][3:] == ["turn", "call", "call", "result", "result", "message", "turn"]
    assert (run.turn_count, run.usage.output_tokens, run.calls[0].duration_ms) == (2, 95, 1000)


def test_what_an_older_transcript_leaves_out_is_marked(tmp_path):
    (run,) = load(tmp_path, str(session()))
    assert (run.steps[0].system, run.steps[0].tools) == ("Working directory: /home/user/shop", None)
    assert reasons(run) == ["unseen"]


def test_a_newer_transcript_has_its_system_prompt_and_tools(tmp_path):
    shape = {"system": [{"type": "text", "text": "Be brief."}], "tools": [{"name": "Read", "input_schema": {}}]}
    logged = [
        {"type": "api-request-shape", "sessionId": "s-1", "shapeHash": "h", "shape": shape},
        {"type": "api-request-blob", "message": {"role": "user", "content": "Go."}},
        {"type": "api-request", "id": "r1", "shapeHash": "h"},
    ]
    rows = Session().user("Go.").add("attachment", attachment={"type": "date"}, rendered=[{"content": "It is May."}])
    (run,) = load(tmp_path, lines(logged) + str(rows.answer("Done.", requestRef="r1")))
    assert (run.steps[0].system, run.steps[0].tools[0].name, reasons(run)) == ("Be brief.", "Read", [])
    assert run.steps[2].text == "It is May."


def test_going_back_to_an_earlier_answer_drops_what_followed(tmp_path):
    rows = Session().user("One?").answer("First.").user("Two?").answer("Second.")
    (run,) = load(tmp_path, str(rows.user("Three?", parentUuid="u-1").answer("Third.")))
    assert [message["content"][0]["text"] for message in run.history(run.turns[2])] == ["One?", "First.", "Three?"]
    assert [run.steps[index].text for index in run.of_type(Notice)[1].dropped] == ["Two?", "Second."]


def test_errors_denials_and_titles(tmp_path):
    rows = Session().user("Go.").add("system", subtype="api_error", error={"status": 529})
    rows.answer(tool_use("a", "Bash", {"command": "rm -r build"}))
    rows.user([tool_result("a", "The user doesn't want to proceed with this tool use. Stop.", is_error=True)])
    rows.add("assistant", message={"model": "<synthetic>", "content": "API Error: 500 oh"}, isApiErrorMessage=True)
    titles = [{"type": "ai-title", "aiTitle": "Clean up"}, {"type": "summary", "summary": "Other", "leafUuid": "x"}]
    (run,) = load(tmp_path, str(rows) + lines(titles))
    assert [attempt.status for attempt in run.of_type(Attempt)] == [529, 500]
    assert [(each.verdict, each.name) for each in run.decisions] == [("deny", "Bash")]
    assert (run.name, run.status, run.turn_count) == ("Clean up", "failed", 1)


def test_transcripts_are_found_and_sub_agents_linked(tmp_path, monkeypatch, db):
    folder = tmp_path / "config/projects/shop/s-1/subagents"
    folder.mkdir(parents=True)
    main = Session().user("Go.").call("t1", "Agent", {"prompt": "Look.", "description": "Scout"}, "Seen.")
    (folder.parents[1] / "s-1.jsonl").write_text(str(main.answer("Done.")))
    (folder / "agent-a1.jsonl").write_text(str(Session(isSidechain=True, agentId="a1").user("Look.").answer("Seen.")))
    (folder / "agent-a1.meta.json").write_text("{}")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))
    done = cli("import", "--claude-code")
    assert (done.returncode, done.stderr) == (0, "Imported 2 new runs.\n")
    child = Database(db).load("Scout")
    assert (child.parent, child.parent_call) == (Database(db).load("Go.").id, "t1")


def test_a_misshapen_row_is_reported_and_the_rest_is_kept(tmp_path):
    rows = samples.session().rows
    rows[2:2] = [{**rows[0], "uuid": "x", "message": "cut"}, None, {**rows[1], "uuid": "y", "message": {"id": "m"}}]
    path, problems = tmp_path / "session.jsonl", []
    path.write_text(samples.lines(rows))
    ((run,),) = read_families(Source(path), problems)
    assert (samples.story(run), run.turn_count) == (samples.STORY, 3)
    assert problems == [f"{path}: line 3 is not a row of a transcript, nor are 2 more"]


def test_counts_saved_as_text_are_priced_alike_and_a_word_is_refused_by_name(tmp_path):
    def costed(spell):
        rows = Session().user("Search.").answer("Found.")
        rows.rows[1]["message"]["usage"] |= {
            "cache_creation_input_tokens": spell(9000),
            "cache_creation": {"ephemeral_1h_input_tokens": spell(9000)},
            "server_tool_use": {"web_search_requests": spell(2)},
        }
        return rows

    (clean,), (as_text,) = load(tmp_path, str(costed(int))), load(tmp_path, str(costed(str)))
    assert as_text.usage == clean.usage
    assert clean.usage.cost_usd > 0.02
    (rows := costed(int)).rows[1]["message"]["usage"]["server_tool_use"]["web_search_requests"] = "two"
    with pytest.raises(TracerError, match="line 2: `web_search_requests` is not a count"):
        load(tmp_path, str(rows))


@pytest.mark.parametrize("field", ["message", "attachment", "rendered", "error", "shape", "cwd", "requestId"])
def test_a_row_nested_too_deep_is_refused_with_its_line(tmp_path, field):
    rows = Session().user("Go.").answer("Done.").add("system", **{field: json.loads("[" * 101 + "]" * 101)})
    with pytest.raises(TracerError, match="line 3: values are nested more than 100 deep"):
        load(tmp_path, str(rows))


def test_a_result_whose_id_is_a_list_is_reported_with_its_line(tmp_path):
    rows = session().user([tool_result(["c1"], "Again.")])
    with pytest.raises(TracerError, match=f"line {len(rows.rows)} is not a row of a transcript"):
        load(tmp_path, str(rows))
