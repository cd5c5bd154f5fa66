"""Content blocks. They have Anthropic's shape whatever the source; unknown types and fields are kept."""

import json
from typing import Any

Json = dict[str, Any]
Block = Json
Content = str | list[Block]

_MEDIA = frozenset({"image", "document", "audio", "file", "container_upload"})
_WORDLESS = frozenset({"thinking", "redacted_thinking", "tool_use"})


def blocks_of(content: Any) -> list[Block]:
    """Content as a list of blocks, however it was spelled. That may be the very list that was given."""
    if isinstance(content, list):
        for each in content:
            if not isinstance(each, dict):
                return [each if isinstance(each, dict) else _text_block(each) for each in content]
        return content
    return [] if content is None or content == "" else [_text_block(content)]


def text_of(content: Content) -> str:
    """All that the model can read in this content, with a placeholder for what is not text."""
    if isinstance(content, str):
        return content
    texts = []
    for block in content:
        if (kind := block.get("type")) == "text":
            texts.append(str(block.get("text") or ""))
        elif kind not in _WORDLESS:
            texts.append(_block_text(block))
    return "\n".join(texts)


def has_media(content: Content) -> bool:
    """Whether the model saw something here that `text_of` cannot give."""
    return not isinstance(content, str) and count_media(content) > 0


def count_media(blocks: list[Block]) -> int:
    count = 0
    for block in blocks:
        count += block.get("type") in _MEDIA and _is_media(block)
    return count


def _text_block(value: Any) -> Block:
    return {
        "type": "text",
        "text": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
    }


def _is_media(block: Block) -> bool:
    source = block.get("source")
    is_text = isinstance(source, dict) and source.get("type") in ("text", "content")
    return block.get("type") in _MEDIA and not is_text


def _block_text(block: Block) -> str:
    kind = block.get("type")
    if kind == "compaction":
        return str(block.get("content") or "")
    if _is_media(block):
        return f"[{kind}]"
    return json.dumps(_readable(block), ensure_ascii=False)


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [_readable(each) for each in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "base64":
        return "[binary]"
    return {
        key: _readable(each)
        for key, each in value.items()
        if each is not None and key not in ("cache_control", "signature") and not key.startswith("encrypted_")
    }
