"""The trace model. Every source becomes these types, and every consumer reads only them."""

from tracer.model.content import Block, Content, Json, blocks_of, has_media, text_of
from tracer.model.finding import Evidence, Finding, Severity
from tracer.model.run import Run, Status, main_run
from tracer.model.sequence import Row, Steps, StepSource
from tracer.model.steps import (
    STEP_TYPES,
    Attempt,
    Call,
    Decision,
    Exchanged,
    Failure,
    Message,
    Notice,
    Request,
    Response,
    Result,
    Setup,
    Step,
    Tool,
    Turn,
    Verdict,
)
from tracer.model.usage import UNKNOWN_USAGE, Usage

__all__ = [
    "STEP_TYPES",
    "UNKNOWN_USAGE",
    "Attempt",
    "Block",
    "Call",
    "Content",
    "Decision",
    "Evidence",
    "Exchanged",
    "Failure",
    "Finding",
    "Json",
    "Message",
    "Notice",
    "Request",
    "Response",
    "Result",
    "Row",
    "Run",
    "Setup",
    "Severity",
    "Status",
    "Step",
    "StepSource",
    "Steps",
    "Tool",
    "Turn",
    "Usage",
    "Verdict",
    "blocks_of",
    "has_media",
    "main_run",
    "text_of",
]
