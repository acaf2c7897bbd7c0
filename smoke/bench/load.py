"""The load generator. An answer that is refused, cut short or missing a word is an error."""

import asyncio
import io
import time
from dataclasses import dataclass

import aiohttp

from smoke.bench.provider import WORD
from smoke.bench.workloads import CHAT

MARK = WORD.strip().encode()


class BadAnswer(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    sent: float
    arrivals: list[float]  # of each read that held text

    @property
    def first_token_ms(self):
        return (self.arrivals[0] - self.sent) * 1000


class Load:
    def __init__(self, gateway):
        self.gateway = gateway
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={
                "authorization": f"Bearer {gateway.token}",
                "content-type": "application/json",
            },
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.http.close()

    async def ask(self, workload, body=None, resume=None):
        """With `resume`, reads nothing after the headers until that event is set."""
        url = self.gateway.url + workload.path
        return await self._stream(url, workload, body or workload.body(), workload.ending, resume)

    async def ask_provider(self, workload):
        url = self.gateway.provider_url + workload.provider_path + CHAT.removeprefix("/v1")
        return await self._stream(url, workload, workload.body(), b"[DONE]", None)

    async def repeat(self, workload, requests, at_once):
        numbers = iter(range(requests))

        async def client():
            for _ in numbers:
                await self.ask(workload)

        await asyncio.gather(*(client() for _ in range(at_once)))

    async def cpu_ms(self, workload, requests, at_once):
        """Per request."""
        before = self.gateway.cpu_seconds()
        await self.repeat(workload, requests, at_once)
        return (self.gateway.cpu_seconds() - before) * 1000 / requests

    async def _stream(self, url, workload, body, ending, resume):
        # A file is sent in pieces, so a long body does not hold up the streams that are timed.
        data = io.BytesIO(body) if len(body) > 10**6 else body
        timing, pieces = Timing(time.perf_counter(), []), []
        async with self.http.post(url, data=data) as response:
            if resume:
                await resume.wait()
            async for piece in response.content.iter_any():
                if MARK in piece:
                    timing.arrivals.append(time.perf_counter())
                pieces.append(piece)
        answer = b"".join(pieces)
        if answer.count(MARK) != workload.chunks * workload.words or ending not in answer[-100:]:
            raise BadAnswer(f"{workload.name}: status {response.status}, ending {answer[-300:]}")
        return timing
