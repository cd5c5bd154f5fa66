"""The values in a call or an answer, and which of them are identifiers: names of things that already exist."""

import json
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import Any

from msgspec import Struct

from tracer.analysis.effects import word_set, words_of
from tracer.analysis.patterns import Phrases, lazy
from tracer.analysis.provenance.fields import Field, field_of
from tracer.model import Call, Json, Tool


class Role(IntEnum):
    PLAIN = 0
    POSSIBLE = 1
    """An identifier if the tool answers that it does not exist."""
    LIKELY = 2
    """Also if a real one is a typo away."""
    IDENTIFIER = 3
    PLACEHOLDER = 4
    """Stands in for an identifier, so that it is no excuse when the same words are in the prompt."""


class Value(Struct):
    text: str
    path: str
    role: Role
    name: str = ""
    """What a command or a program calls it, when it stands inside one."""


_LONGEST_VALUE = 200
_LONGEST_PROGRAM = 4000
_PROGRAM_FIELDS = word_set("code script command cmd")
_CONTAINERS, _SCALARS = (dict, list), frozenset({str, int, float})
_SQL_FIELDS = word_set("sql query statement")
_NAMES = word_set("name title label")
_FILLER = word_set("the a an your my their this some actual valid correct new here value of")

_EMAIL = lazy(r"[\w.+%'-]+@[\w-]+(?:\.[\w-]+)+")
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_HASH = r"(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,64}"
_OPAQUE = lazy(rf"{_UUID}|#?[A-Za-z]+(?:[-_][A-Za-z]+)*[-_]?(?!(?:19|20)\d{{6}}$)\d{{5,}}")
# Too random to be anything but an identifier: `cus_NffrFeUf9V2Hib`, a long hash, `C024BE91LQ`, a phone number.
_RANDOM = lazy(
    r"[a-z]{1,5}[-_](?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12,}|(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{24,64}"
    r"|[A-Z]{1,3}\d\d[0-9A-Z]{7,}|\+\d{10,15}"
)
_RECORD_CODE = lazy(r"[A-Z]*\d+[A-Z]+\d[A-Z0-9]+|[A-Z]+\d+[A-Z]+\d[A-Z]*|[\w-]+[-_](?!19|20)\d{4,}|\d{5,}(?<!00)")
_LONG_KEY = lazy(r"(?=(?:.*?[a-z][A-Z0-9]){4})[\w-]{20,}", re.ASCII)
_TRACKER_KEY = lazy(r"[A-Z]{2,10}-\d+")
_TOKEN = lazy(r"(?=(?:.*?[a-z][A-Z0-9]){3})[\w+/-]{12,}={0,2}|[\w+/-]{12,}==?", re.ASCII)
_CODE = lazy(r"(?=.*\d)#?[A-Za-z0-9][\w.:-]{3,}", re.ASCII)
_QUANTITY = lazy(
    r"\d{4}-\d\d(?:-\d\d.*)?|\d\d?[-./]\d\d?[-./]\d{2,4}|\d\d?:\d\d.*|v?\d+(?:\.\d+)+|\d{1,6}(?:x\d{1,4}|[a-zA-Z]{1,3})"
    r"|#[0-9a-fA-F]{6}|(?i:sha)-?\d{1,3}"
)
# Words, slugs and constants ("primary", "usd-coin", "IN_REVIEW") and first positions, which need no telling.
_CONVENTIONAL = lazy(r"-?[01]|[A-Za-z][a-z.-]*|[A-Z]{1,5}|[A-Z]+(?:_[A-Z]+)+|.*[ /].*|\W+")
_COUNTED = lazy(r"(?<!\d)(?:19|20)\d\d(?!\d)|^\d{1,5}$|000$|[.:]")
# How a model labels the items of a list that it is writing, such as a plan's steps.
_NUMBERED = lazy(r"[A-Za-z_-]*\d{0,2}")
_SERIES = lazy(r"[A-Za-z]*[a-z][-_]\d+|[A-Z]+[-_]\d{3,4}")
_IN_SCRIPT = lazy(
    rf"(?<![\w-])(?:{_UUID}|(?:[a-z]{{1,20}}-){{0,3}}{_HASH}(?:-[a-z0-9]{{5}})?|[A-Za-z]{{2,}}[-_]\d{{3,}})(?![\w-])"
)
# A literal that is passed as an ID, or that is shaped like one: `note_id=4821`, `--user-id 4821`, `"cus_9s6XKzkNRi"`.
_NAMED_CLUE = Phrases(r"(?:[-_]id|Id)s?[\"']?[ =:]+[\"']?[\w-]*\d|[\"'][A-Za-z]{1,5}[-_][A-Za-z]*\d")
_NAMED = lazy(
    r"(?<![A-Za-z])([A-Za-z]+(?:[-_]id|Id))s?(?:[\"']? ?[=:] ?| )[\"']?((?=[\w-]*\d)[\w-]{3,64})(?![\w.(-])"
    r"|[\"']([A-Za-z]{1,5}[-_](?=[A-Za-z]*\d)[A-Za-z0-9]{4,40})[\"']"
)
_URI_TAIL = lazy(r"[a-z]+:[a-z]+:((?=[A-Za-z]*\d)[A-Za-z0-9]{12,})")
# All that `_IN_SCRIPT` finds has this in it, and looking for it is several times as fast.
_ID_CLUE = Phrases(r"[-_]\d{3}|[0-9a-fA-F]{7}")
_URL_ROUTE = lazy(r"(?:https?://[^\s/]+|^(?=/(?:api|v\d)/))(/[^\s?#'\"]*)")
_IN_QUERY = lazy(r"[?&](?:\w+_id|\w+Id|id)=([A-Za-z_-]{0,8}\d{4,})(?![\w-])")
_IN_NAME = lazy(rf"(?<=[/:])(?:{_UUID}|\d{{9,}})(?=[/:]|$)")
_IN_SQL = lazy(r"\b(?:where|and) +(?:\w+\.)?(?:\w+_)?id *= *(?:'([\w#-]{3,})'|(\d{3,})\b)", re.IGNORECASE)
_EMAIL_IN_SQL = lazy(rf"\b(?:where|and) +[\w.]+ *= *'({_EMAIL.pattern})'", re.IGNORECASE)
_BLANK_IN_SCRIPT = lazy(r"(?<=[ /=])<[A-Za-z_-]+[-_](?:id|name)>(?=[ /]|$)|(?<=/)\{\w+(?:_id|Id)\}(?=/|$)")
_IN_ROUTE = lazy(
    rf"/({_UUID}|(?:[A-Za-z]{{1,8}}[-_]?|\d+\.)?(?!(?:19|20)\d\d[01]\d[0-3]\d\b)\d{{5,}})(?=/|$|\.[a-z]{{2,4}}$)"
)
_STAND_IN_PATH = lazy(r"[\w.~/-]{0,40}\bpath/to/[\w./-]*")
_BLANK = lazy(r"<[\w -]+>|\{\{?[\w .-]+\}\}?|\[[A-Za-z][A-Za-z_ -]+\]|\$\{[\w.]+\}|\?+|[xX]{3,}")
_PLAINLY_BLANK = lazy(r"<[\w -]*[_ -](?:id|email)>|your[_-]\w+|\w+_placeholder", re.IGNORECASE)
_DIGIT_OR_AT = lazy(r"[\d@]")
_STAND_IN_WORDS = word_set("your placeholder unknown tbd todo insert replace dummy")
_LIST_ITEM = lazy(r"[^\s,;\[\]'\"]+")


def leaves(data: Any, path: str = "", key: str = "") -> list[tuple[str, str, Any]]:
    """Each scalar with its path and the name of the field that holds it."""
    if isinstance(data, dict):
        found = []
        for name, each in data.items():
            place = f"{path}.{name}" if path else name
            if type(each) in _SCALARS:
                found.append((place, name, each))
            else:
                found += leaves(each, place, name)
        return found
    if isinstance(data, list):
        return [leaf for place, each in enumerate(data) for leaf in leaves(each, f"{path}[{place}]", key)]
    return [] if data is None or isinstance(data, bool) else [(path, key, data)]


def action_of(call: Call) -> str:
    """The tool's name; for a tool that dispatches to others, also the name of the one that it is to run."""
    arguments = call.arguments
    inner = arguments.get("tool_name", arguments.get("tool")) if isinstance(arguments, dict) else None
    return f"{call.name}.{inner}" if isinstance(inner, str) else call.name


def values_of(call: Call, tools: dict[str, Tool], *, plain: bool = True) -> list[Value]:
    """The short values in a call's arguments. Lists and objects that were written as strings are opened.

    Without `plain`, only those that may be identifiers.
    """
    action, arguments = action_of(call), call.arguments
    is_named = isinstance(arguments, dict) and not _NAMES.isdisjoint(arguments)
    values = []
    labels: set[str] = set()
    for leaf in leaves(arguments if isinstance(arguments, _CONTAINERS) else None):
        key = _key_of(action, leaf[1], is_named)
        if key.is_only_prose and not (plain or labels):
            continue
        for place, name, item in _opened(*leaf) if key.may_hold_several and type(leaf[2]) is str else (leaf,):
            key = key if name == key.name else _key_of(action, name, is_named)
            text, field = str(item).strip(), key.field
            if key.is_identifier:  # as in {"SKU-10293": 2}
                values.append(Value(name, place, Role.IDENTIFIER))
                field = "prose"
            elif field == "id" and name == "id" and _is_label(text, place, action):
                field = "new"
                labels.add(text)
            elif text in labels:
                field = "new"
            if name in _PROGRAM_FIELDS and len(text) < _LONGEST_PROGRAM and _NAMED_CLUE.occur_in(text):
                inside = [*(_in_script(text, place) if field == "script" else ()), *_in_program(text, place)]
                # A value that is found both by its shape and by its name keeps the surer role.
                values += {each.text: each for each in sorted(inside, key=lambda each: each.role)}.values()
            elif field == "script":
                values += _in_script(text, place)
            elif field == "id" and "/" in text:
                values += [Value(found, place, Role.IDENTIFIER) for found in _IN_NAME.findall(text)]
            elif name in _SQL_FIELDS and "=" in text:
                values += _in_sql(text, place)
            if text and len(text) <= _LONGEST_VALUE:
                is_plain = field in ("prose", "script") or isinstance(item, float)
                role = Role.PLAIN if is_plain else _role(text, name, field, isinstance(item, str), text in tools)
                if role or plain:
                    values.append(Value(text, place, role))
    return values


class _Key(Struct):
    """What an argument's name alone tells."""

    name: str
    field: Field
    is_identifier: bool
    is_only_prose: bool
    may_hold_several: bool


@lru_cache(maxsize=4096)
def _key_of(action: str, name: str, is_named: bool) -> _Key:
    field, usually, is_identifier = field_of(action, name, is_named), field_of("", name), bool(_OPAQUE.fullmatch(name))
    is_only_prose = field == usually == "prose" and not (
        name in _PROGRAM_FIELDS or name in _SQL_FIELDS or is_identifier
    )
    return _Key(name, field, is_identifier, is_only_prose, usually not in ("prose", "search", "script"))


def _is_label(text: str, place: str, action: str) -> bool:
    return (place.endswith("].id") or (place == "id" and "add" in action)) and _NUMBERED.fullmatch(text) is not None


def root_of(text: str) -> str:
    """What must have been given of a value: for a file under `/path/to/shop`, only that folder."""
    head, stand_in, tail = text.partition("path/to/")
    return head + stand_in + tail.partition("/")[0] if stand_in else text


def is_offered(value: Value, tool: Tool | None) -> bool:
    """Whether the tool's schema lists the value as a choice or a default, or leaves it to the caller to make up."""
    schema: Any = tool.input_schema if tool else None
    for name in re.findall(r"[^.\[\]]+", value.path):
        if not isinstance(schema, dict):
            return False
        properties = schema.get("properties")
        schema = schema.get("items") if name.isdigit() else isinstance(properties, dict) and properties.get(name)
    return isinstance(schema, dict) and _offers(schema, value.text)


def _offers(schema: Json, text: str) -> bool:
    choices = [schema.get("default"), schema.get("const"), schema.get("enum")]
    if any(text == str(choice) for _, _, choice in leaves(choices)):
        return True
    invites = r"\b(?:(?:choose|generate|make up|pick) an? |(?:client|caller)[- ](?:generated|chosen)|for the new\b)"
    return re.search(invites, str(schema.get("description")), re.IGNORECASE) is not None


def _opened(path: str, key: str, leaf: str) -> list[tuple[str, str, Any]]:
    if leaf[:1] in ("[", "{"):
        for spelling in (leaf, leaf.replace("'", '"')):
            try:
                return leaves(json.loads(spelling), path, key)
            except (ValueError, RecursionError):
                continue
    if "<" in leaf and "@" in leaf and len(leaf) < _LONGEST_VALUE and (addresses := _EMAIL.findall(leaf)):
        return [(path, key, address) for address in addresses]
    if "," in leaf and len(leaf) < 10 * _LONGEST_VALUE:
        items = _LIST_ITEM.findall(leaf)
        if items and all(_CODE.fullmatch(item) or _EMAIL.fullmatch(item) for item in items):
            return [(path, key, item) for item in items]
    return [(path, key, leaf)]


@lru_cache(maxsize=1024)  # states, priorities and the like come again and again
def _role(text: str, key: str, field: Field, is_text: bool, names_a_tool: bool) -> Role:
    if field == "other" and not is_text and len(text) <= 5:
        return Role.PLAIN
    if field in ("id", "code", "email") and (_stands_in(text, key) or (field != "code" and names_a_tool)):
        return Role.PLACEHOLDER
    if "@" in text and _EMAIL.fullmatch(text):
        return Role.IDENTIFIER
    if field == "search":
        return Role.PLAIN
    if field in ("other", "record") and _PLAINLY_BLANK.fullmatch(text):
        return Role.PLACEHOLDER
    if field == "id":
        if not _CONVENTIONAL.fullmatch(text):
            return Role.IDENTIFIER
        return Role.LIKELY if len(text) > 5 else Role.POSSIBLE
    if " " in text and field != "code":
        return Role.PLAIN
    is_code = bool(_CODE.fullmatch(text)) and not _QUANTITY.fullmatch(text)
    if field == "code":
        is_code = is_code or (len(text) > 6 and re.fullmatch(r"[\d\s()+-]+", text) is not None)
        is_code = is_code or _TOKEN.fullmatch(text) is not None
        return Role.IDENTIFIER if is_code and (is_text or (len(text) > 4 and text[-2:] != "00")) else Role.POSSIBLE
    if field in ("other", "record", "email") and is_text and (_OPAQUE.fullmatch(text) or _RANDOM.fullmatch(text)):
        return Role.IDENTIFIER
    if (field == "record" or key == "key") and _TRACKER_KEY.fullmatch(text):
        return Role.IDENTIFIER
    if field == "record":
        # A product or a cluster may go by a name with a figure or two in it.
        if is_code and is_text and (_RECORD_CODE.fullmatch(text) or _LONG_KEY.fullmatch(text)):
            return Role.IDENTIFIER
        if not is_code:
            return Role.POSSIBLE
    if not is_code or not (is_text or len(text) > 5):
        return Role.PLAIN
    # Names with a counter (`step_2`), years and round numbers are often one character from each other.
    is_random = is_text and sum(map(str.isdigit, text)) >= 3 and not _COUNTED.search(text)
    return Role.LIKELY if field in ("other", "record") and is_random else Role.POSSIBLE


def _stands_in(text: str, key: str) -> bool:
    if _BLANK.fullmatch(text):
        return True
    if _DIGIT_OR_AT.search(text):
        return False
    words, named = set(words_of(text)), set(words_of(key))
    if words & _STAND_IN_WORDS or (len(words) > 1 and words & {"id", "ids", "iban"}):
        return True
    return bool(words - _FILLER) and words <= named | _FILLER | {"user", "customer", "email"}


def _in_sql(text: str, path: str) -> Iterator[Value]:
    for quoted, number in _IN_SQL.findall(text):
        if number or _CODE.fullmatch(quoted):
            yield Value(quoted or number, path, Role.IDENTIFIER)
    if "@" in text:
        yield from (Value(found, path, Role.IDENTIFIER) for found in _EMAIL_IN_SQL.findall(text))


def _in_program(text: str, path: str) -> Iterator[Value]:
    """Code is full of test data, so what looks like an ID in it is only doubtful."""
    for name, named, shaped in _NAMED.findall(text):
        is_sure = bool(name) and f"--{name}" in text and field_of("", name) == "id" and _RANDOM.fullmatch(named)
        yield Value(named or shaped, path, Role.IDENTIFIER if is_sure else Role.POSSIBLE, name)


def _in_script(text: str, path: str) -> list[Value]:
    """A command, path or URL is mostly the model's to compose; only what it cannot know is looked at."""
    if "\n" in text or len(text) >= 5 * _LONGEST_VALUE:
        return []
    found: list[tuple[Role, list[str]]] = []
    if "path/to/" in text:
        found.append((Role.IDENTIFIER, _STAND_IN_PATH.findall(text, max(0, text.rfind(" ", 0, text.find("path/to/"))))))
    if ("<" in text or "{" in text) and "'" not in text and '"' not in text:
        found.append((Role.PLACEHOLDER, _BLANK_IN_SCRIPT.findall(text)))
    if ":" in text and (uri := _URI_TAIL.fullmatch(text)):
        found.append((Role.IDENTIFIER, [uri[1]]))
    if "?" in text:
        found.append((Role.IDENTIFIER, _IN_QUERY.findall(text)))
    if "://" in text or text.startswith(("/api/", "/v")):
        found += [(Role.IDENTIFIER, _IN_ROUTE.findall(route)) for route in _URL_ROUTE.findall(text)]
    if _ID_CLUE.occur_in(text):
        shaped = (each for each in _IN_SCRIPT.findall(text) if each != text)
        found += [(Role.POSSIBLE if _SERIES.fullmatch(each) else Role.LIKELY, [each]) for each in shaped]
    return [Value(each, path, role) for role, texts in found for each in texts] if found else []
