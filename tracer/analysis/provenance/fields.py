"""What an argument is for, judged from its name and its tool's."""

import re
from functools import lru_cache
from typing import Literal

from tracer.analysis.effects import effect_of, word_set, words_of
from tracer.analysis.patterns import lazy

Field = Literal["id", "code", "record", "email", "new", "search", "prose", "script", "other"]
"""An "id" is surely an identifier; a "code" or a "record" may hold one; a "new" one names what the call makes."""

_ID_NOUNS = word_set("id uuid guid gid uid identifier sku arn sid isbn doi iban asin pid vin mrn ssn")
_THINGS = word_set("commit sha hash cursor phone account ticket")
_CODE_NOUNS = word_set("number no num nr code key ref reference token handle") | _THINGS
# Kinds of record. A field with such a name holds the record's identifier, if it holds a code at all.
_RECORDS = word_set(
    """order issue pull pr invoice booking reservation confirmation customer user username member employee patient
    channel thread charge payment transaction subscription card job task case incident claim shipment document
    record product item instance cluster spreadsheet playlist folder calendar subnet volume"""
)
# What a model knows without being told.
_VOCABULARIES = word_set(
    """model engine voice timezone tz locale language lang currency country region airport station zip postal status
    error exit color colour version sort type stock fund city state province airline iso iata icao icd cpt diagnosis
    industry"""
)
# The number of a page names nothing, though its ID does.
_POSITIONS = word_set("page line row column slide sheet block port zone post area max min")
_PROSE = word_set(
    """pattern regex glob text content body message subject title summary description reason note
    comment prompt thought expression answer string str keyword term question label password date time timestamp amount
    price total format encoding unit range address zip postcode dob version model symbol ticker color standard
    result output solution flag"""
)
_SEARCHES = word_set("query q search")
_ADDRESSEES = word_set("email recipient sender assignee cc bcc")
_SCRIPTS = word_set("command cmd url uri endpoint path file filename dir directory")
_CHOSEN_BY_CALLER = word_set("idempotency idempotent nonce correlation dedup deduplication session")
_CREATING = word_set("create add new register insert write save store put define make generate init upsert signup")
_FOUNDING = word_set("create register signup")
_PAYING = word_set("send pay transfer")
_PREPOSITIONS = word_set("to for from in on into with by")
_GLUED_ID = lazy(rf"^({'|'.join(sorted(_RECORDS))})id$")


@lru_cache(maxsize=4096)
def field_of(action: str, key: str, is_named: bool = False) -> Field:
    """What a field is for, by its name. `is_named` says that the call has a name or title among its arguments."""
    *qualifiers, noun = words = _field_words(key)
    if _is_chosen_by_caller(action, words):
        return "new"
    if noun in ("token", "cursor") and qualifiers[-1:] == ["page"]:
        return "code"
    if noun in ("number", "code", "ts") and _RECORDS.intersection(qualifiers[-1:]):
        noun = "id"
    if noun in _ID_NOUNS or (
        noun in _CODE_NOUNS and (qualifiers or noun not in ("code", "key", "number", "no", "num"))
    ):
        if _VOCABULARIES.intersection(qualifiers[-1:]):
            return "other" if noun in _ID_NOUNS else "prose"
        if _POSITIONS.intersection(qualifiers[-1:]):
            return "code" if noun in _ID_NOUNS else "prose"
        if _creates(action, qualifiers or ([noun] if noun in _THINGS else []), is_named):
            return "new"
        return "id" if noun in _ID_NOUNS else "other" if noun == "key" else "code"
    if noun in _SCRIPTS:
        return "script"
    if noun in _ADDRESSEES or words[-2:] == ["email", "address"]:
        return "email"
    if noun in _SEARCHES:
        return "search"
    if noun in _PROSE or noun == "code":
        return "prose"
    if noun == "name" and _creates(action, qualifiers, is_named=True):
        return "new"
    if not _FOUNDING.isdisjoint(words_of(action)) and _creates(action, [noun.removesuffix("name")], is_named):
        return "new"
    return "record" if noun in _RECORDS else "other"


def _field_words(key: str) -> list[str]:
    """In the singular, and with the noun last, as English has it: `id_pedido`, `orderid` and `issueIdOrKey` too."""
    words = words_of(_GLUED_ID.sub(r"\1_id", key.replace("IDs", "Ids")))
    words = [word if len(word) < 3 or word in _PROSE | _VOCABULARIES else word.removesuffix("s") for word in words]
    if len(words) > 1 and words[0] == "id" and words[1] not in _PROSE | _VOCABULARIES | _CODE_NOUNS:
        return [*words[1:], "id"]
    return words[: words.index("or")] if "or" in words[1:] else words or [""]


def _is_chosen_by_caller(action: str, words: list[str]) -> bool:
    if words[0] == "client" and words[1:] not in ([], ["id"], ["number"], ["email"]):
        return True
    if words == ["reference"]:  # what a payer writes on a transfer
        return not _PAYING.isdisjoint(words_of(action)[:1])
    if words == ["request", "id"]:
        return _creates(action, [], is_named=True) or (
            effect_of(action) == "write" and "request" not in words_of(action)
        )
    return bool(_CHOSEN_BY_CALLER.intersection(words)) or (words[0] == "new" and "rename" in words_of(action))


def _creates(action: str, thing: list[str], is_named: bool) -> bool:
    """Whether a tool of this name makes the thing that a field names: `create_user` and `user_id`, or a bare `id`.

    What is added may exist already, as an item for a cart does, unless the call also gives it a name.
    """
    words = words_of(re.split(r"__|[./]", action)[-1])
    if _CREATING.isdisjoint(words) or _PREPOSITIONS.intersection(words) or ("add" in words and not is_named):
        return False
    made = [word.removesuffix("s") for word in words if word not in _CREATING]
    return not thing or (not made and thing == ["user"]) or "".join(made[-1:]).startswith(thing[-1])
