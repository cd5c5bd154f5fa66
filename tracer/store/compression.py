"""Compression with a head start: most of a short answer, message or turn is the words of its format."""

from functools import cache

import zstandard

# Part of the database format: stored bodies cannot be read without these very bytes.
_COMMON_WORDS = (
    b'{"role":"user","content":[{"type":"tool_result","tool_use_id":"toolu_01","content":"\\u001at","is_error":true}]}'
    b'{"role":"assistant","content":[{"type":"text","text":"'
    b'{"setup_step":0,"grouped_by":"call id","response_id":"msg_01","priced_as":"claude-","request":{"api":"anthropic",'
    b'"params":"\\u001aj","headers":"\\u001aj","base":1,"history":[[0,1],1,2]},"content":[{"type":"text","text":""},'
    b'{"type":"tool_use","id":"toolu_01","name":"","input":{"'
    b'data: {"id":"chatcmpl-","object":"chat.completion.chunk","created":1,"model":"gpt-","system_fingerprint":"fp_",'
    b'"choices":[{"index":0,"delta":{"role":"assistant","content":"","tool_calls":[{"index":0,"id":"call_",'
    b'"type":"function","function":{"name":"","arguments":""}}]},"logprobs":null,"finish_reason":null}],'
    b'"usage":{"prompt_tokens":1,"completion_tokens":1,"total_tokens":1,"prompt_tokens_details":{"cached_tokens":0}}}'
    b'\n\nevent: message_start\ndata: {"type":"message_start","message":{"id":"msg_01","type":"message",'
    b'"role":"assistant","model":"claude-","content":[],"stop_reason":null,"stop_sequence":null,'
    b'"usage":{"input_tokens":1,"cache_creation_input_tokens":0,"cache_read_input_tokens":0,"cache_creation":'
    b'{"ephemeral_5m_input_tokens":0,"ephemeral_1h_input_tokens":0},"output_tokens":1,"service_tier":"standard"}}}'
    b'\n\nevent: ping\ndata: {"type": "ping"}'
    b'\n\nevent: content_block_start\ndata: {"type":"content_block_start","index":0,'
    b'"content_block":{"type":"text","text":""}}'
    b'\n\nevent: content_block_delta\ndata: {"type":"content_block_delta","index":0,'
    b'"delta":{"type":"text_delta","text":""}}'
    b'\n\nevent: content_block_stop\ndata: {"type":"content_block_stop","index":0}'
    b'\n\nevent: content_block_start\ndata: {"type":"content_block_start","index":1,'
    b'"content_block":{"type":"tool_use","id":"toolu_01","name":"","input":{}}}'
    b'\n\nevent: content_block_delta\ndata: {"type":"content_block_delta","index":1,'
    b'"delta":{"type":"input_json_delta","partial_json":""}}'
    b'\n\nevent: content_block_stop\ndata: {"type":"content_block_stop","index":1}'
    b'\n\nevent: message_delta\ndata: {"type":"message_delta","delta":{"stop_reason":"tool_use"},'
    b'"usage":{"output_tokens":1}}\n\nevent: message_stop\ndata: {"type":"message_stop"}\n\n'
)


@cache
def _dictionary() -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(_COMMON_WORDS, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def compressor(level: int) -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(level=level, dict_data=_dictionary())


def decompress(body: bytes) -> bytes:
    return zstandard.ZstdDecompressor(_dictionary()).decompress(body)
