"""The long versions of `e2e/test_faults.py`, and a disk that is really full."""

import contextlib
import os
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from e2e.conftest import own_gateway, providers
from e2e.kit import faults
from e2e.kit.gateway import Gateway
from e2e.kit.provider import ProviderHost
from smoke.isolation import isolated

__all__ = ["own_gateway", "providers"]
pytestmark = pytest.mark.timeout(600)
LOAD = {"clients": 16, "longest_s": 2}


def test_fifty_kills(own_gateway, providers):
    counts = faults.kills(own_gateway, providers, rounds=50, seed=1, **LOAD)
    print(dict(counts))
    assert counts["interrupted"] >= 50


def test_fifteen_outages(providers):
    troubles = [faults.killed, faults.frozen, faults.shut_down] * 5
    random.Random(2).shuffle(troubles)
    with Gateway() as gateway:
        print(dict(faults.outages(gateway, providers, troubles, seed=2, **LOAD)))


def test_fifty_lost_acknowledgements(own_gateway, providers):
    print(dict(faults.lost_acknowledgements(own_gateway, providers, rounds=50, seed=3, **LOAD)))


@contextlib.contextmanager
def full(gateway):
    ballast = gateway.home.parent / "ballast"
    with ballast.open("wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(1 << 20))
    faults.assert_out_of_service(gateway)
    yield
    ballast.unlink()


@contextlib.contextmanager
def full_and_killed(gateway):
    with full(gateway), faults.killed(gateway):
        time.sleep(2)  # It tries to start again, with no room to.
        yield


def on_a_small_disk(folder):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160m", "tmpfs", folder], check=True)
    tempfile.tempdir = folder
    with ProviderHost() as host, Gateway() as gateway:
        return faults.outages(gateway, host, [full, full_and_killed, full], seed=4, **LOAD)


def test_a_full_disk():
    with tempfile.TemporaryDirectory() as folder:
        print(dict(isolated(on_a_small_disk, folder, timeout=300)))


def test_a_large_request_holds_up_no_other(own_gateway, providers):
    own_gateway.configure(providers.add("chat", ["Hello."]))
    own_gateway.start()

    def ask(client, text):
        body = b'{"model":"default","messages":[{"role":"user","content":"%s"}]}' % text
        started = time.monotonic()
        client.post("/v1/chat/completions", content=body).raise_for_status()
        return time.monotonic() - started

    def client():
        headers = {"x-api-key": own_gateway.token}
        return httpx.Client(base_url=own_gateway.url, headers=headers, trust_env=False, timeout=30)

    with client() as large, client() as small, ThreadPoolExecutor() as pool:
        ask(small, b"Hi.")
        pending, waits = pool.submit(ask, large, os.urandom(10 << 20).hex().encode()), []
        while not pending.done():
            waits.append(ask(small, b"Hi."))
    print(f"20 MB took {pending.result():.2f} s; {len(waits)} others, at most {max(waits):.3f} s")
    assert max(waits) < pending.result() / 3
