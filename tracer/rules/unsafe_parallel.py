from tracer.analysis.effects import word_set, words_of
from tracer.analysis.patterns import lazy
from tracer.analysis.provenance import Origin, Provenance
from tracer.model import Call, Evidence, Result, Turn
from tracer.rules._calls import Calls, leaves, shown
from tracer.rules.base import Rule
from tracer.rules.checker import Checker

_MOST_GUESSES = 20
_NAMING_FIELDS = word_set("id ids path file filename email account sku uuid key ticket order issue user customer")
_ID_SHAPE = lazy(r"(?=\S*\d)(?=\S*[A-Za-z])(?!\d{4}-\d\d-\d\d)[\w#@.-]{4,80}")


class UnsafeParallel(Rule):
    """A write issued beside the read that it depends on.

    ## What it flags

    - One turn that both reads and changes the same thing, which no earlier call has looked at. The two calls share
      an identifier, such as an order id or a file's path.
    - A write that guesses an identifier of the kind that a read in the same turn was about to return.

    Writing a file and then reading it back is not flagged, nor are calls about different things.

    ## Why it matters

    The calls of a turn are all written before any result comes back. So the read looks like a check, but the write
    goes ahead whatever it finds. If the client runs them at once, the read may even see the changed state.

    ## Example

        turn 1: lookup_order(order_id="ORD-1"), issue_refund(order_id="ORD-1", amount=42)

    ## How to fix it

    Have the writing tool check its own preconditions. Tell the model to wait for the read, or turn parallel calls
    off. In a policy, `after = ["lookup_order"]` enforces the order.
    """

    name = "unsafe-parallel"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.calls, self.provenance = checker.shared(Calls), checker.shared(Provenance)
        self.batch: list[Call] = []
        """The turn's calls that have yet to be compared: that waits until it has both a read and a write."""
        self.effects: set[str] = set()
        self.guesses: list[tuple[Call, Origin]] = []
        self.known: set[str] = set()
        self.unindexed: list[Call] = []
        """Calls that succeeded. Most runs never need their identifiers, so those are taken out late."""
        self.reads: dict[str, Call] = {}
        self.writes: dict[str, Call] = {}
        self.flagged: set[int] = set()

    def on_turn(self, turn: Turn) -> None:
        if self.effects:
            self.batch, self.effects, self.reads, self.writes, self.guesses = [], set(), {}, {}, []

    def on_result(self, result: Result) -> None:
        if not result.failed and (call := self.calls.by_step.get(result.call_step)):
            self.unindexed.append(call)
            if self.guesses and self.calls.effects[call.index] == "read":
                self._judge_guesses(call, result)

    def on_call(self, call: Call) -> None:
        effect = self.calls.effects[call.index]
        if call.context or call.parallel < 2 or effect == "unknown":
            return
        self.batch.append(call)
        self.effects.add(effect)
        if len(self.effects) == 2:
            for each in self.batch:
                self._compare(each)
            self.batch.clear()

    def _compare(self, call: Call) -> None:
        effect = self.calls.effects[call.index]
        if effect == "write" and len(self.guesses) < _MOST_GUESSES:
            origins = (self.provenance.trace(value, call) for value in self.provenance.passed(call).ungiven)
            self.guesses += [(call, origin) for origin in origins if origin.invented]
        for value in _identifiers(call):
            (self.reads if effect == "read" else self.writes).setdefault(value, call)
            if value in self.reads and value in self.writes:
                self._judge(self.reads[value], self.writes[value], value)

    def _judge(self, read: Call, write: Call, value: str) -> None:
        while self.unindexed:
            self.known.update(_identifiers(self.unindexed.pop()))
        reads_back = write.index < read.index and not {"write", "create", "save", "put"}.isdisjoint(
            words_of(write.name)
        )
        if value not in self.known and not reads_back:
            self._flag(read, write, value, f"changes {value} without waiting for {read.name}, which first reads it")

    def _judge_guesses(self, read: Call, result: Result) -> None:
        for write, guess in self.guesses:
            field = guess.path.rpartition(".")[2].partition("[")[0]
            nouns = set(words_of(field)) - {"id", "ids"}
            is_asked = any(name == field for name, _ in leaves(read.arguments))
            if nouns and not is_asked and (nouns <= set(words_of(read.name)) or field in result.text):
                fault = f"guesses its {field} without waiting for {read.name}, which gives it"
                self._flag(read, write, guess.value, fault)

    def _flag(self, read: Call, write: Call, value: str, fault: str) -> None:
        if write.index not in self.flagged:
            self.flagged.add(write.index)
            self.report(
                write,
                f"{write.name} {fault} in the same turn.",
                "Make the write wait for the read's result, or have the tool check its own preconditions.",
                calls=[read.id, write.id],
                value=value,
                evidence=[Evidence(text=shown(call), step=call.index) for call in (read, write)],
            )


def _identifiers(call: Call) -> list[str]:
    return [
        value
        for field, value in leaves(call.arguments)
        if value and (_NAMING_FIELDS.intersection(words_of(field)[-1:]) or _ID_SHAPE.fullmatch(value))
    ]
