"""A Chat provider that costs next to nothing: `python -m smoke.bench.provider PORT`.

It discards the request. The path, `/{chunks}/{words in each}/{ms between them}/…`, sets the answer.
"""

import asyncio
import contextlib
import re
import sys
from functools import cache

import orjson
import uvloop

WORD = "lorem "
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def _framed(data):
    event = b"data: %b\n\n" % data
    return b"%x\r\n%b\r\n" % (len(event), event)


def _chunk(delta, finish_reason=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return _framed(orjson.dumps(chunk | {"choices": [choice]} | more))


@cache
def _text(words):
    return _chunk({"content": WORD * words})


async def _answer(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    chunks, words, pause_ms = map(int, head.split(b"/")[1:4])
    left = size = int(re.search(rb"(?i)content-length: *(\d+)", head)[1])
    while left:
        left -= len(await reader.readexactly(min(left, 1 << 16)))
    writer.write(HEAD)
    for _ in range(chunks):
        writer.write(_text(words))
        await writer.drain()
        if pause_ms:
            await asyncio.sleep(pause_ms / 1000)
    usage = {"prompt_tokens": size // 4, "completion_tokens": chunks * words}
    writer.write(_chunk({}, "stop", usage=usage) + _framed(b"[DONE]") + b"0\r\n\r\n")


async def _converse(reader, writer):
    hang_ups = asyncio.IncompleteReadError, ConnectionError
    with contextlib.closing(writer), contextlib.suppress(*hang_ups):
        while True:
            await _answer(reader, writer)


async def _serve(port):
    server = await asyncio.start_server(_converse, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
