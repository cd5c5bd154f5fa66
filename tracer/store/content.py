"""Content addressing. Long values are stored once, under their hash, and JSON refers to them.

The unit is the value rather than the message, since one result stands in its step and in every spelling of its
message that the client sends.
"""

import hashlib
from base64 import urlsafe_b64encode
from collections.abc import Callable
from typing import Any

import zstandard

from tracer import jsonio
from tracer.store.compression import compressor, decompress

MARK = "\x1a"
"""Starts a reference. A string that happens to hold it is always stored as content, so none is ambiguous."""
_ESCAPED_MARK = "\\u001a"
_LONG, _LONG_MESSAGE = 256, 400
_CONTAINERS = (dict, list)
_ARGUMENTS = ("input", "arguments")
_TEXT, _JSON, _PLAIN_JSON = "t", "j", "p"  # the first letter of a key


def dump(value: Any) -> str:
    return jsonio.encode(value).decode()


class Packer:
    """Collects the content that packed values refer to, apart from the keys that are `known` already."""

    def __init__(self, known: set[str]) -> None:
        self.content: dict[str, str | bytes] = {}
        self.first_tools: str | None = None
        self._known = known
        self._references: dict[int, tuple[str, str]] = {}
        self._arguments: dict[int, tuple[Any, str]] = {}
        self._params: tuple[dict[str, Any], Any] | None = None
        # On values this short, level 3 would take a fifth longer and save 3%.
        self._compress_long = zstandard.ZstdCompressor(level=1).compress
        # Level -1 builds no Huffman table: half the work, for a cell that is an eighth larger.
        self._compress_cell = compressor(level=-1).compress
        self.compress = compressor(level=6).compress

    def cell(self, packed: Any) -> str | bytes:
        """A packed value for a column that no view reads."""
        data = jsonio.encode(packed)
        return self._compress_cell(data) if len(data) >= _LONG else data.decode()

    def text(self, text: str) -> str:
        return self._refer(_TEXT, text) if len(text) >= _LONG or MARK in text else text

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            packed = value.copy()
            for key, each in value.items():
                if key in _ARGUMENTS:
                    packed[key] = self.arguments(each)
                elif type(each) is str:
                    if len(each) >= _LONG or MARK in each:
                        packed[key] = self._refer(_TEXT, each)
                elif type(each) in _CONTAINERS:
                    packed[key] = self.pack(each)
            return packed
        if kind is str:
            return self.text(value)
        return list(map(self.pack, value)) if kind is list else value

    def message(self, message: dict[str, Any]) -> str | bytes:
        """The cell for a message. A long one goes to the content, since other runs may start with it too."""
        return self.cell(self.whole(message, _LONG_MESSAGE))

    def arguments(self, value: Any) -> Any:
        """A call's arguments stay in one piece and uncompressed, so that the `calls` view can show them."""
        cell = self.arguments_cell(value)
        return cell if cell[0] == MARK else value

    def arguments_cell(self, value: Any) -> str:
        """Their JSON, or a reference to it."""
        if (known := self._arguments.get(id(value))) is None:  # they stand in a turn, a call and a message
            text = dump(value)
            cell = self._refer(_PLAIN_JSON, text) if len(text) >= _LONG or _ESCAPED_MARK in text else text
            known = self._arguments[id(value)] = value, cell
        return known[1]

    def whole(self, value: Any, longest: int) -> Any:
        """Pack a value, and store what is left as content too if it is still long."""
        data = jsonio.encode(packed := self.pack(value))
        return self._refer(_JSON, data.decode()) if len(data) >= longest else packed

    def document(self, value: Any) -> Any:
        """Store a value in one piece. Many short texts, as in tool definitions, compress better together."""
        if not value:
            return value
        text = dump(value)
        return self._refer(_JSON, dump(self.pack(value)) if _ESCAPED_MARK in text else text)

    def params(self, params: dict[str, Any]) -> Any:
        """A request's parameters, which consecutive turns share as one object."""
        if self._params is None or self._params[0] is not params:
            packed = {key: self.document(v) if key == "tools" else self.pack(v) for key, v in params.items()}
            text = dump(packed)
            self._params = params, self._refer(_JSON, text) if len(text) >= 80 else packed
        return self._params[1]

    def _refer(self, kind: str, text: str) -> str:
        if known := self._references.get(id(text)):
            return known[1]
        data = text.encode(errors="surrogatepass")
        key = kind + urlsafe_b64encode(hashlib.sha256(data).digest()[:15]).decode()
        if key not in self._known and key not in self.content:
            self.content[key] = text if kind == _PLAIN_JSON else self._compress_long(data)
        if kind == _TEXT:
            self._references[id(text)] = text, MARK + key
        return MARK + key


class Unpacker:
    def __init__(self, fetch: Callable[[str], str | bytes]) -> None:
        self._fetch = fetch
        self._shared: dict[str, Any] = {}

    def load(self, cell: str | bytes) -> Any:
        text = cell if isinstance(cell, str) else decompress(cell).decode()
        if text.startswith(MARK):
            return self._resolve(text[1:])
        value = jsonio.decode(text)
        return self._unpack(value) if _ESCAPED_MARK in text else value

    def _unpack(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._resolve(value[1:]) if value.startswith(MARK) else value
        if isinstance(value, dict):
            return {key: self._unpack(each) for key, each in value.items()}
        return [self._unpack(each) for each in value] if isinstance(value, list) else value

    def _resolve(self, key: str) -> Any:
        if (known := self._shared.get(key)) is not None:
            return known
        body = self._fetch(key)
        if isinstance(body, str):
            return jsonio.decode(body)
        text = zstandard.decompress(body).decode(errors="surrogatepass")
        if key[0] == _TEXT:
            return text
        # Every turn refers to the same parameters and tools.
        if len(self._shared) > 64:
            self._shared.clear()
        value = self._shared[key] = self.load(text)
        return value
