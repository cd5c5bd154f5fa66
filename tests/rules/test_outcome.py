import pytest

from tracer.analysis.jobs import looks_pending
from tracer.analysis.outcome import looks_failed
from tracer.model import Result


@pytest.mark.parametrize(
    "text",
    [
        "Error: no such order",
        "Traceback (most recent call last):\n  File ...",
        "KeyError: 'id'",
        "<tool_use_error>File has not been read yet.</tool_use_error>",
        "Customer not found.",
        "Invalid date.",
        "503 Service Unavailable",
        "bash: foo: command not found",
        "Exit code 2\nusage: ...",
        "x" * 900 + "\nProcess exited with code 1",
        '{"error": {"code": 7}}',
        '{"success": false}',
        '{"detail": "Not found."}',
        '{"code": 404, "msg": "订单"}',
        '{"status": "denied", "reason": "policy"}',
        "Denied by policy: outside recipients",
        "Fehler: kein Zugriff",
        "订单不存在",
        '{"output": "", "exit_code": 1}',
        '{"status": 404}',
        "{'error': 'denied'}",
        '{"content": [{"type": "text", "text": "No."}], "isError": true}',
        "### Error\nNo element has that reference.",
        "Execution failed. Traceback:\n" + "  a line\n" * 60,
        '{"errcode": 40003, "errmsg": "bad openid"}',
        '{"logged_in": false, "message": "Incorrect password"}',
        '{"result": "Order not found"}',
        '{"success": true, "data": {"success": false, "why": "quota"}}',
        """{"error": "", "response": "{'title': \\"It's bad\\", 'status': 400, 'retry': False}"}""",
        '{"results": [{"file": "a", "error": "locked"}, {"file": "b", "error": "locked"}]}',
        '[{"message": "Bad column", "errorCode": "INVALID_FIELD"}]',
        """content=[TextContent(type='text', text='{"success": false}')] isError=False""",
    ],
)
def test_failures(text):
    assert looks_failed(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "No events found.",
        "error.log\nmain.py",
        "Error rate: 0.2%",
        "12 passed, 0 failed.",
        "Exit code 0\nerror: this is only output",
        '{"output": "done", "exit_code": 0, "error": null}',
        '{"message": "Saved."}',
        '{"level": "warn", "message": "user not found"}',
        '{"code": 415, "city": "San Francisco"}',
        '{"payment": "P-1", "status": "failed"}',
        '[{"level": "error", "message": "user not found"}]',
        "def load():\n    raise ValueError('not found')\n",
        "{" * 5000,
        "{'error': '', 'response': 'Sunny'}",
        '{"errcode": 0, "errmsg": "ok"}',
        '{"results": [{"file": "a", "error": "locked"}, {"file": "b", "error": null}]}',
        '{"data": {"id": 7, "status": "failed", "error": "out of memory"}}',
        '{"author": "ann", "text": "Invalid dates crash it"}',
        '{"results": ["Error: line one of a log"]}',
        '{"result": ' * 400 + '"error"' + "}" * 400,
    ],
)
def test_not_failures(text):
    assert not looks_failed(text)


def test_a_pending_job_is_not_a_pending_record():
    assert looks_pending(Result(call="1", content='{"status": "pending"}'))
    assert not looks_pending(Result(call="1", content='{"status": "pending", "items": "%s"}' % ("lamp " * 60)))
