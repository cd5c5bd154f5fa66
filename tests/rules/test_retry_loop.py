import json

import pytest

from tests.support.rules import together, watch
from tracer.demo.scripted import say, use
from tracer.model import Decision
from tracer.rules import Checker, Settings

DOWN = "Error: the warehouse is unreachable"
RUNNING = '{"job": "J-7", "status": "running"}'
IDS = "My orders are ORD-1001, ORD-1002 and ORD-1003, and my cards PM-501, PM-502 and PM-503."


def play(calls, **options):
    """Each item is a call as (tool, arguments, result), or words from the user."""
    conversation = watch("retry-loop", IDS, options=options)
    for item in calls:
        conversation.turn(say("What next?")).user(item) if isinstance(item, str) else conversation.call(*item)
    return conversation.finish()


def episodes(calls, **options):
    run = play(calls, **options)
    ids = [call.id for call in run.calls]
    return [[ids.index(call) for call in finding.calls] for finding in run.findings]


STOCK = ("get_stock", {"sku": "A"}, DOWN)
READ = ("get_order", {"id": "ORD-1001"}, '{"items": 2}')
TESTS = ("Bash", {"command": "pytest -q"}, "Exit code 1\n1 failed")

LOOPS = {
    "failure": [STOCK] * 3,
    "success": [READ] * 4,
    "write": [("send_mail", {"to": "a"}, "Sent.")] * 3,
    "cycle of two": [STOCK, READ] * 3,
    "cycle of three": [("list_files", {}, "a b"), READ, ("get_time_zone", {}, "UTC")] * 3,
    "clocks": [("get", {}, f'{{"rows": [], "at": "2031-01-02T03:04:0{n}Z", "took_ms": {n}7}}') for n in range(3)],
    "request ids": [("get", {"timestamp": n}, f"{DOWN} (request id: 7f{n}a, after 1.{n}s)") for n in range(3)],
    "guessed ids": [("get_order", {"order_id": f"ORD-77{n}"}, f"Error: no order ORD-77{n}") for n in range(3)],
    "cosmetic": [("read", {"path": path}, "Error: no such file") for path in ("a/b.txt", "./a/b.txt", "/srv/a/b.txt")],
    "the wrong argument varied": [
        ("pay", {"order_id": "ORD-1001", "card": f"PM-50{n}"}, "Error: the order is closed") for n in (1, 2, 3)
    ],
    "malformed": [("edit", {"text": text}, "Error: 'path' is a required property") for text in ("a b", "c d", "e f")],
    "failure whatever the user says": [STOCK, "Hm.", STOCK, "Well?", STOCK],
    "an order that is processing": [("get_order", {}, '{"status": "processing"}')] * 3,
    "running shoes": [("search", {"query": "shoes"}, "No running shoes")] * 3,
    "a rate limit that counts down": [("get", {}, f'{{"rows": [], "rate_limit_left": {n}}}') for n in (9, 8, 7)],
    "counting up": [("get_user", {"user_id": n}, f"Error: no user {n}") for n in (11, 12, 13)],
    "guesses that find nothing": [("find_user", {"email": f"{name}@a.test"}, "[]") for name in ("jd", "jo", "doe")],
    "guessed columns": [
        ("sql", {"query": f"SELECT {name} FROM users"}, f"Error: no such column: {name}")
        for name in ("name", "username", "user_name")
    ],
    "a new excuse each time": [("get", {"id": "ORD-1001", "explanation": f"Look {n}"}, "{}") for n in "abc"],
    "a file that speaks of waiting": [("read", {"path": "a.md"}, "word " * 100 + "It is not ready.")] * 3,
    "failures inside a batch that went well": [
        ("read", {"paths": paths}, json.dumps({"results": [{"error": f"No file {path}"} for path in paths]}))
        for paths in (["docs/a.pdf", "docs/b.pdf"], ["a.pdf"], ["./docs/a.pdf"])
    ],
    "tracebacks that quote the code": [
        ("python", {"code": code}, f"Traceback (most recent call last):\n  {'^' * len(code)}\nOSError: signed out")
        for code in ("notes = api.search('songs')", "notes = api.search('songs', 0)", "n = api.search('songs')")
    ],
    "a job that is over": [("get_job", {"id": "J-7"}, '{"state": "JOB_CANCELLED"}')] * 3,
    "a task that waits for a person": [("get_task", {"id": "T-7"}, '{"status": "open"}')] * 3,
    "an active record": [("get_plan", {}, '{"status": "ACTIVE"}')] * 3,
    "a machine that is up": [("list_instances", {}, '[{"state": "running"}]')] * 3,
    "an issue in progress": [("get_issue", {}, '{"status": "In Progress"}')] * 3,
    "rows that are pending": [("Bash", {"command": "psql -c 'select * from t'"}, "7  pending  12.50\n" * 20)] * 3,
    "a search in each case": [("search", {"query": q}, '{"hits": [], "total": 0}') for q in ("acme", "Acme", "ACME")],
    "guesses at a name": [
        ("post", {"channel": name}, f"Error: channel {name} not found") for name in ("orders", "my-orders", "#orders")
    ],
    "one message in other words": [
        ("reply", {"order_id": "ORD-1001", "body": text}, "Error: signed out") for text in ("Hi all", "A b", "So long")
    ],
    "guessed tables": [
        ("sql", {"sql": f"SELECT count(*) FROM {name}"}, f'Error: relation "{name}" does not exist')
        for name in ("signups", "user_signups", "sign_ups")
    ],
    "one folder in each spelling": [("cd", {"to": to}, "Error: no folder") for to in ("orders", "./orders", "orders/")],
    "endless polling": [("get_job", {"id": "J-7"}, RUNNING)] * 50,
}
NOT_LOOPS = {
    "two attempts": [STOCK] * 2,
    "polling": [("get_job", {"id": "J-7"}, RUNNING)] * 49,
    "polling a shell": [("BashOutput", {"bash_id": "1"}, "<status>running</status>")] * 9,
    "polling that fails until it is ready": [("get_export", {}, "Error: the export is not ready yet")] * 6,
    "polling with sleeps": [("Bash", {"command": "sleep 5"}, ""), ("Bash", {"command": "tail build.log"}, "cc a.c")]
    * 5,
    "polling an output file": [("Bash", {"command": "make"}, "Running in the background. Output: /tmp/b7/out1.log")]
    + [("Read", {"file_path": "/tmp/b7/out1.log"}, "cc a.c")] * 6,
    **{
        f"polling {answer}": [("check", {"id": "J-7"}, answer)] * 6
        for answer in (
            '{"StackStatus": "CREATE_IN_PROGRESS"}',
            '{"status": "indexing"}',
            '{"is_running": true}',
            '{"status": "处理中"}',
            "Your report is being generated.",
            '{"status": "IN_QUEUE"}',
            "Nothing to show. Check back in a minute.",
        )
    },
    "polling a job in an unknown state": [("get_job", {"id": "J-7"}, '{"state": "ACTIVE"}')] * 6,
    "polling a figure": [("get", {"render_id": "R-7"}, '{"progress": 0.4}')] * 6,
    "polling a machine that starts": [("get_instance", {}, '{"state": "provisioning"}')] * 6,
    "polling a job that a command took": [("Bash", {"command": "qsub a.sh"}, "Your job 48151 was accepted")]
    + [("Bash", {"command": "qstat -j 48151"}, "48151 a.sh qw")] * 6,
    "polling a table": [("Bash", {"command": "ci checks"}, "lint\tpass\t3\n" * 20 + "unit\tpending\t0")] * 6,
    "several free slots": [("reserve", {"at": at}, "Error: that is taken") for at in ("18:00", "19:00", "20:30")],
    "short names from a list": [("list_repos", {}, "api web cli")]
    + [("get_licence", {"repo": name}, "Error: 404") for name in ("api", "web", "cli")],
    "several greps in a harness": [
        ("Bash", {"command": f"grep -rn {word} src/app/parts"}, "[Ended with exit code 1.]\n[In /app]")
        for word in "abc"
    ],
    "one search in several folders": [("find", {"path": f"{name}/a.py"}, "[]") for name in "abc"],
    "a message that is cut until it fits": [
        ("reply", {"order_id": "ORD-1001", "body": text}, "Error: long body") for text in ("So long", "Hi all", "A b")
    ],
    "polling a run": [("get_run", {"run_id": 7}, '{"state": "ACCEPTED"}')] * 6,
    "several names to claim": [("claim", {"it": it}, "Error: that is not available") for it in ("ab", "cd", "ef")],
    "a clock": [("get_time", {}, f"2031-01-02T03:0{n}:00Z") for n in range(4)],
    "a few key presses": [("press_key", {"key": "Tab"}, "Pressed Tab")] * 4,
    "several files": [("read", {"path": name}, "Error: no such file") for name in ("README", "setup.py", "Makefile")],
    "several subjects": [("quote", {"symbol": name}, "Error: no data") for name in ("AAPL", "MSFT", "NVDA")],
    "several days": [("get_slots", {"day": f"2031-03-0{n}"}, "Error: fully booked") for n in (1, 2, 3)],
    "several greps": [("Bash", {"command": f"grep -rn {word} src/app/parts"}, "Exit code 1") for word in "abc"],
    "several things for one target": [
        ("attach", {"team_id": "T-10293", "what": f"PM-50{n}"}, "Error: already there") for n in (1, 2, 3)
    ],
    "fewer tests failing": [("Bash", {"command": "pytest"}, f"Exit code 1\n{n} failed") for n in (5, 3, 1)],
    "several offsets from the end": [("get_row", {"at": -n}, "{}") for n in (1, 2, 1, 2)],
    "paging": [("list_orders", {"page": n}, json.dumps([n])) for n in range(9)],
    "a cursor that the server keeps": [("next_page", {}, json.dumps([n])) for n in range(9)],
    "several things": [("get_order", {"id": f"ORD-100{n}"}, "Error: order not found") for n in (1, 2, 3)],
    "several empty searches": [("search", {"query": word}, "[]") for word in ("red", "green", "blue")],
    "several messages by timestamp": [("react", {"ts": f"17000000.{n}"}, "ok") for n in range(4)],
    "tests after edits": [call for n in range(4) for call in (TESTS, ("Edit", {"new": f"x = {n}"}, "ok"))],
    "a build after each update": [
        call for n in range(3) for call in (("update_file", {"n": n}, "ok"), ("compile", {}, "Error: x not found"))
    ],
    "a reply to each message": [
        call for n in range(3) for call in (("send_message", {"n": n}, "ok"), ("get_reply", {}, "Error: none"))
    ],
    "two attempts on each side of a change": [TESTS, TESTS, ("Edit", {"new": "x"}, "ok"), TESTS, TESTS],
    "clicking through pages": [call for n in range(6) for call in (("click", {}, "ok"), ("view", {}, f"page {n}"))],
    "a read for each request": [READ, "And now?", READ, "And now?", READ],
    "errors that are mended one by one": [("book", {"n": n}, f"Error: missing {n}") for n in ("day", "row", "who")],
}


@pytest.mark.parametrize("name", LOOPS)
def test_flags_one_episode_with_all_its_calls(name):
    calls = LOOPS[name]
    assert episodes(calls) == [list(range(sum(not isinstance(each, str) for each in calls)))]


@pytest.mark.parametrize("name", NOT_LOOPS)
def test_does_not_flag(name):
    assert episodes(NOT_LOOPS[name]) == []


@pytest.mark.parametrize(
    ("between", "is_loop"),
    [
        (lambda n: ("write_todos", {"todos": [f"try {n}"]}, "ok"), True),
        (lambda n: ("deepthinking", {"thought": f"Try {n}"}, f"step {n}"), True),
        (lambda n: ("send_message", {"text": f"Still trying, {n}"}, "ok"), True),
        (lambda n: ("web_query", {"q": f"why {n}"}, f"page {n}"), True),
        (lambda n: ("set_note", {"order_id": "ORD-1002", "note": n}, "ok"), True),
        (lambda n: ("set_note", {"order_id": "ORD-1001", "note": n}, "ok"), False),
        (lambda n: ("grant_role", {"role": n}, "ok"), False),
    ],
)
def test_only_a_change_that_could_help_excuses_a_retry(between, is_loop):
    refused = ("cancel_order", {"order_id": "ORD-1001"}, "Error: forbidden")
    assert episodes([refused, between(1), refused, between(2), refused]) == [[0, 2, 4]] * is_loop


def test_screenshots_that_differ_are_progress():
    shots = [[{"type": "image", "source": {"type": "base64", "data": data}}] for data in ("AA", "BB", "CC")]
    assert episodes([("scroll", {}, shot) for shot in shots]) == []


def test_one_batch_that_fails_is_no_retry():
    calls = [("read", {"path": name}, "Error: no such file") for name in "abc"]
    assert together(watch("retry-loop"), *calls).finish().findings == []


def test_separate_episodes_are_separate_findings():
    assert episodes([STOCK] * 3 + [READ] * 3) == [[0, 1, 2], [3, 4, 5]]


def test_the_call_that_breaks_out_is_not_in_the_episode():
    assert episodes([STOCK] * 3 + [("get_stock", {"sku": "A"}, "7 left")]) == [[0, 1, 2]]


def test_options():
    assert episodes([STOCK] * 3, repeats=4) == []
    assert episodes([("get_job", {}, RUNNING)] * 5, polls=5) == [[0, 1, 2, 3, 4]]


def test_the_waste_is_what_the_repeats_used():
    run = play([STOCK] * 3)
    wasted = sum(turn.usage.total_tokens + turn.calls[0].result.tokens for turn in run.turns[1:3])
    assert f"wasted about {wasted:,} tokens" in run.findings[0].message


def test_each_further_repeat_is_reported_before_it_runs_also_after_a_denial():
    run = play([STOCK] * 3 + [("get_stock", {"sku": "A"}, "Error: denied by the policy")] * 2)
    checker, stopped = Checker(Settings(select=("retry-loop",))), []
    for step in run.steps:
        if any(step.kind == "call" and step.id in finding.calls for finding in checker.feed(step)):
            stopped.append(step)
            denial = Decision(verdict="deny", call=step.id, call_step=step.index, index=step.index)
            denial.bind(run.steps)
            checker.feed(denial)
    assert stopped == run.calls[3:]


def test_a_repeat_after_a_change_is_not_reported_before_it_runs():
    conversation = watch("retry-loop")
    for call in [STOCK] * 3 + [("restart_warehouse", {}, "ok")]:
        conversation.call(*call)
    run = conversation.turn(use("get_stock", sku="A")).finish(None)
    assert run.calls[-1].id not in run.findings[0].calls
