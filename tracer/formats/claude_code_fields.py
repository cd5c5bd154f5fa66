"""The fields of a Claude Code transcript's row. Others are skipped unparsed: `toolUseResult` is often half a file."""

from typing import Any, TypedDict

import msgspec

from tracer import jsonio

SPEAKERS = ("assistant", "user")


class _Outcome(TypedDict, total=False):
    agentId: Any


class Row(msgspec.Struct, rename="camel"):
    """What `--output-format stream-json` prints has some other names."""

    type: Any = None
    subtype: Any = None
    uuid: Any = None
    parent_uuid: Any = None
    logical_parent_uuid: Any = None
    timestamp: Any = None
    session_id: Any = None
    printed_session_id: Any = msgspec.field(name="session_id", default=None)
    cwd: Any = None
    git_branch: Any = None
    is_sidechain: Any = None
    agent_id: Any = None
    parent_tool_use_id: Any = msgspec.field(name="parent_tool_use_id", default=None)

    message: Any = None
    request_id: Any = None
    is_meta: Any = None
    is_compact_summary: Any = None
    tool_use_result: _Outcome | list[Any] | str | None = None
    permission_decision: Any = None
    attachment: Any = None
    rendered: Any = None

    is_api_error_message: Any = None
    api_error_status: Any = None
    error: Any = None

    summary: Any = None
    leaf_uuid: Any = None
    ai_title: Any = None
    custom_title: Any = None

    id: Any = None
    shape: Any = None
    shape_hash: Any = None
    request_ref: Any = None

    @classmethod
    def of(cls, document: Any) -> "Row":
        """Raises `AttributeError` if it is no object."""
        return cls(*map(document.get, cls.__struct_encode_fields__))

    @property
    def session(self) -> Any:
        return self.session_id or self.printed_session_id

    @property
    def is_main(self) -> bool:
        """Whether it is a message of the main agent's conversation."""
        return self.type in SPEAKERS and not (self.is_sidechain or self.parent_tool_use_id)


_decode_row = msgspec.json.Decoder(Row).decode


def decode(line: bytes) -> Any:
    """A `Row`, or plain JSON if the line has another shape."""
    try:
        return _decode_row(line)
    except (msgspec.DecodeError, UnicodeError):
        return jsonio.decode(line)


def is_row(first: Any) -> bool:
    if isinstance(first, list):
        return any(map(is_row, first[:1]))
    if not isinstance(first, dict) or "type" not in first:
        return False
    return any(key in first for key in ("sessionId", "parentUuid", "leafUuid", "isSnapshotUpdate")) or (
        "session_id" in first and first["type"] in ("system", "assistant", "user")
    )
