"""A call that waits for a person."""

import json
import secrets
from typing import Any, Literal

from pydantic import BaseModel, Field

from tracer.text import printable

Action = Literal["continue", "step", "deny", "abort"]
ASK_SECONDS = 300
"""Less than the SDKs wait for an answer that is not streamed."""


class Pending(BaseModel):
    """Secrets in it are masked. `call` and `tool` are `None` when what waits is an answer without calls."""

    id: str = Field(default_factory=lambda: secrets.token_hex(4))
    proxy: str = ""
    run: str
    run_id: str | None = None
    turn: int
    call: str | None = None
    tool: str | None = None
    arguments: Any = None
    rule: str
    reason: str
    evidence: list[str] = Field(default_factory=list)
    plan: str = ""
    editable: bool = True
    expires_at: float | None = None

    def describe(self) -> str:
        """Safe to print. Nothing is cut, and only the first line starts at the margin, whatever the text holds."""
        what = f"{self.tool} {json.dumps(self.arguments, ensure_ascii=False)}" if self.tool else "the model's answer"
        parts = [
            f"{self.run}, turn {self.turn}: {what}",
            *([f"plan: {self.plan}"] if self.plan else []),
            f"held by {self.rule}: {self.reason}",
            *(f"- {line}" for line in self.evidence),
        ]
        return "\n  ".join(printable(part).replace("\n", "\n      ") for part in parts)
