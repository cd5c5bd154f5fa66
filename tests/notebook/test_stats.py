import io
import json

import matplotlib
import pytest

import tracer
from benchmarks.synthetic import synthetic_run
from tests.notebook.support import INVENTED_ID, hostile_run, save
from tests.support import Conversation, cli
from tracer.model import Run

PLOTS = ("context", "cost", "timeline", "tools", "findings")


@pytest.fixture
def bare(tmp_path):
    """A conversation with no times, usage or model."""
    path = tmp_path / "bare.json"
    call = {"type": "tool_use", "id": "1", "name": "read", "input": {}}
    path.write_text(json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [call]}]))
    return path


def texts(figure):
    return [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def test_stats_equal_sums_over_the_runs_themselves(db):
    runs = [synthetic_run(60, seed) for seed in range(3)]
    save(db, *runs)
    stats = json.loads(cli("stats", "--json").stdout)
    assert (stats["runs"], stats["by_turn"][0]["runs"], stats["calls"]) == (3, 3, 180)
    assert stats["turns"] == sum(run.turn_count for run in runs)
    assert stats["cost_usd"] == pytest.approx(sum(run.usage.cost_usd for run in runs))
    assert stats["by_turn"][1]["cost_usd"] == pytest.approx(sum(run.turns[1].usage.cost_usd for run in runs) / 3)
    worst = stats["tools"][0]
    calls = [call for run in runs for call in run.calls if call.name == worst["name"]]
    waits = sorted(1000 * (call.result.at - call.at) for call in calls)
    assert (worst["calls"], worst["errors"]) == (len(calls), sum(call.result.failed for call in calls))
    assert worst["p50_ms"] == pytest.approx(waits[(len(waits) - 1) // 2])
    assert worst["top_error"].startswith("Error: the service timed out")


def test_a_timed_call_counts_with_its_own_time():
    talk = Conversation().call("read", {}, "fine")
    talk.tracker.time_call(talk.messages[1]["content"][0]["id"], 1234, None)
    assert tracer.Run.of(talk.finish()).stats().tools[0].p95_ms == 1234


def test_the_command_filters_and_takes_one_run(db):
    save(db, tracer.load(INVENTED_ID), synthetic_run(3))
    assert cli("stats").stdout.startswith("2 runs")
    assert cli("stats", "--rule", "invented-id").stdout.startswith("1 run")
    nothing = cli("stats", "--name", "other")
    assert (nothing.returncode, nothing.stdout, nothing.stderr) == (0, "", "No run matches.\n")
    one = cli("stats", INVENTED_ID).stdout
    assert all(word in one for word in ("issue_refund", "invented-id", "results", "model time"))
    assert cli("stats", "last", "--since", "1d").returncode == 2


def test_unknown_is_never_zero(bare, db):
    stats = json.loads(cli("stats", bare, "--json").stdout)
    assert [stats["cost_usd"], stats["tools"][0]["p50_ms"], stats["tools"][0]["error_rate"]] == [None] * 3
    run = tracer.load(bare)
    assert any("unknown" in text for text in texts(run.plot.cost()))
    assert any("no times" in text for text in texts(run.plot.timeline()))
    save(db, run, synthetic_run(2))
    assert "the cost of 1 run" in cli("stats").stdout


def test_stats_print_no_escapes(db):
    run = Conversation(model="m\x1b[2J").call("t\x1b[2J", {}, "Error: \x1b[2J").finish()
    assert "\x1b" not in repr(tracer.Run.of(run).stats())


def test_plots_draw_the_runs_figures():
    run = tracer.load(INVENTED_ID)
    assert [bar.get_height() for bar in run.plot.cost().axes[0].patches] == [turn.usage.cost_usd for turn in run.turns]
    assert sum(bar.get_height() for bar in run.plot.context().axes[0].patches) == run.usage.prompt_tokens
    assert {"model", "issue_refund"} <= set(texts(run.plot.timeline()))
    assert "lookup_policy" in texts(run.plot.tools())
    assert "invented-id" in texts(run.plot.findings())


@pytest.mark.parametrize("name", PLOTS)
def test_every_plot_draws_whatever_the_run(name, bare):
    mathematical = synthetic_run(90, name=r"$\nonsense{$")
    mathematical.calls[0].name = r"$\nonsense{$"
    for run in (tracer.load(bare), mathematical, hostile_run(), Run(id="0", name="empty")):
        image = io.BytesIO()
        getattr(tracer.Run.of(run).plot, name)().savefig(image, format="png", dpi=20)
        assert image.getvalue().startswith(b"\x89PNG")


def test_the_theme_follows_matplotlibs_style_unless_given():
    plot = tracer.load(INVENTED_ID).plot
    with matplotlib.rc_context({"figure.facecolor": "black"}):
        assert plot.cost().get_facecolor() == plot.cost("dark").get_facecolor() != plot.cost("light").get_facecolor()


def test_a_plot_of_one_run_says_so_on_a_database():
    with pytest.raises(tracer.TracerError, match=r"tracer.load\(RUN\).plot.context"):
        tracer.open().plot.context()
