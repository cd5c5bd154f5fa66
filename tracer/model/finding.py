"""What a rule reports."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Severity = Literal["error", "warning", "note"]


class Evidence(BaseModel):
    """One fact behind a finding, and the step that shows it."""

    model_config = ConfigDict(defer_build=True)

    text: str
    step: int | None = None


class Finding(BaseModel):
    model_config = ConfigDict(defer_build=True)

    rule: str
    severity: Severity
    step: int
    """The step where it went wrong: where a jump to this finding lands."""
    turn: int
    message: str
    fix: str
    calls: list[str] = Field(default_factory=list)
    value: str | None = None
    evidence: list[Evidence] = Field(default_factory=list)
    dismissed: bool = False

    @property
    def key(self) -> str:
        """Names this finding within its run, also after a revision or a new check."""
        return f"{self.rule}:{self.step}:{self.value or ''}"

    @property
    def is_fault(self) -> bool:
        """Whether it fails `tracer check` and a test. Notes are advice."""
        return self.severity != "note" and not self.dismissed
