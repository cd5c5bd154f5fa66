"""A stored run's steps, messages and wire bytes, read only when asked for."""

import json
import sqlite3
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, cast, overload

from tracer.errors import TracerError
from tracer.model import Json, Response, Row, Step, StepSource
from tracer.store.compression import decompress
from tracer.store.content import Unpacker
from tracer.store.rows import STEP, message_of, step_of
from tracer.store.schema import LAST_PLACE, SHIFT

_PAGE = 500
_REMEMBERED = 64
_STEP_ROWS = f"SELECT place, {', '.join(STEP)} FROM step_rows WHERE place BETWEEN ? AND ?"


class RunReader:
    """Queries over one run's rows. In the SQL, `place BETWEEN ? AND ?` takes the first two parameters."""

    def __init__(self, connection: sqlite3.Connection, number: int) -> None:
        self._connection, self._first = connection, number << SHIFT
        self.unpacker = Unpacker(self._content)

    def between(self, sql: str, start: int, stop: int, *more: Any) -> list[Any]:
        return self._connection.execute(sql, (self._first + start, self._first + stop - 1, *more)).fetchall()

    def all_between(self, sql: str, start: int, stop: int) -> list[Any]:
        rows = self.between(sql, start, stop)
        if len(rows) < stop - start:
            raise _deleted()
        return rows

    def step_rows(self, start: int, stop: int) -> list[Any]:
        return self.all_between(_STEP_ROWS, start, stop)

    def _content(self, key: str) -> Any:
        row = self._connection.execute("SELECT body FROM content WHERE key = ?", (key,)).fetchone()
        if row is None:
            raise _deleted()
        return row[0]


def _deleted() -> TracerError:
    return TracerError("This run is no longer in the database.")


class StoredSteps(StepSource):
    """The steps that the run had when it was loaded."""

    def __init__(self, reader: RunReader, length: int) -> None:
        super().__init__()
        self._reader, self._length = reader, length
        self._latest: OrderedDict[int, Step] = OrderedDict()
        """Those read last, in whatever way: rules and views look back at them."""

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Step]:
        for start in range(0, self._length, _PAGE):
            for row in self._reader.step_rows(start, min(start + _PAGE, self._length)):
                yield self._step(row)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        chosen = range(self._length)[index]
        if isinstance(chosen, int):
            return self._one(chosen)
        return self._read(chosen.start, chosen.stop) if chosen.step == 1 else [self._one(each) for each in chosen]

    def rows(self, start: int, stop: int) -> list[Row]:
        columns = ", ".join(Row._fields[1:])
        sql = f"SELECT place & {LAST_PLACE}, {columns} FROM step_rows WHERE place BETWEEN ? AND ?"
        found = self._reader.between(sql, max(start, 0), min(stop, self._length))
        return [Row._make((*row[:5], bool(row[5]), bool(row[6]), *row[7:])) for row in found]

    def seek(
        self,
        start: int,
        direction: int = 1,
        *,
        kinds: Collection[str] = (),
        failed: bool = False,
        turn: int | None = None,
    ) -> int | None:
        sql = f"""SELECT place & {LAST_PLACE} FROM step_rows WHERE place BETWEEN ? AND ?
            AND failed >= ? AND turn = coalesce(?, turn) {f"AND kind IN ({', '.join('?' * len(kinds))})" * bool(kinds)}
            ORDER BY place {"ASC" if direction > 0 else "DESC"} LIMIT 1"""
        span = (max(start, 0), self._length) if direction > 0 else (0, min(start + 1, self._length))
        found = self._reader.between(sql, *span, failed, turn, *kinds)
        return found[0][0] if found else None

    def _one(self, index: int) -> Step:
        return self._latest.get(index) or self._read(index, index + 1)[0]

    def _read(self, start: int, stop: int) -> list[Step]:
        return [self._step(row) for row in self._reader.step_rows(start, stop)]

    def _step(self, row: tuple[Any, ...]) -> Step:
        step = step_of(row, self._reader.unpacker)
        # A call that is read late may have been answered after the run was loaded.
        if (vars(step).get("result_step") or 0) >= self._length:
            vars(step)["result_step"] = None
        step.bind(self)
        self._latest[step.index] = step
        if len(self._latest) > _REMEMBERED:
            self._latest.popitem(last=False)
        return step


class StoredMessages(Sequence[Json]):
    def __init__(self, reader: RunReader, length: int) -> None:
        self._reader, self._length = reader, length

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Json: ...
    @overload
    def __getitem__(self, index: slice) -> list[Json]: ...
    def __getitem__(self, index: int | slice) -> Json | list[Json]:
        chosen = range(self._length)[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        sql = "SELECT body FROM message_rows WHERE place BETWEEN ? AND ?"
        cell, unpacker = self._reader.all_between(sql, chosen, chosen + 1)[0][0], self._reader.unpacker
        if isinstance(cell, int):
            return message_of(vars(step_of(self._reader.step_rows(cell, cell + 1)[0], unpacker)))
        return cast(Json, unpacker.load(cell))


class StoredResponses(Mapping[int, Response]):
    def __init__(self, reader: RunReader, steps: int) -> None:
        self._reader, self._steps = reader, steps

    def __iter__(self) -> Iterator[int]:
        sql = f"SELECT place & {LAST_PLACE} FROM response_rows WHERE place BETWEEN ? AND ?"
        return (index for (index,) in self._reader.between(sql, 0, self._steps))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int) -> Response:
        sql = "SELECT status, headers, body FROM response_rows WHERE place BETWEEN ? AND ?"
        for status, headers, body in self._reader.between(sql, index, index + 1):
            return Response(status, json.loads(headers), decompress(body))
        raise KeyError(index)
