"""Faults under load. `e2e/` runs each a few times, and `smoke/` many. Each gives its counts."""

import contextlib
import signal
import time

import httpx
import psutil
import pytest

from e2e.kit.clients.base import LOOPBACK, Refused
from e2e.kit.gateway import eventually
from e2e.kit.load import Load
from e2e.kit.relay import Relay
from e2e.kit.script import Gate


def kills(gateway, providers, *, rounds, seed, **load_options):
    """Every fifth process is also followed by one that is killed while it starts."""
    load = Load(providers, seed, gateway, **load_options)
    gateway.configure(load.provider)
    gateway.start()
    with load:
        for number in range(1, rounds + 1):
            load.served()
            # Some live long enough to be killed while they close the last one's work.
            time.sleep(load.chance.uniform(0, 2.5 if number % 5 == 0 else 0.4))
            gateway.kill()
            if number % 5 == 0:
                gateway.launch()
                time.sleep(load.chance.uniform(0, 1.5))
                gateway.kill()
            gateway.start()
        load.served()
    return load.audit()


def outages(gateway, providers, troubles, *, seed, **load_options):
    """Each trouble is a context manager around a time in which the embedded Postgres fails."""
    load = Load(providers, seed, gateway, **load_options)
    gates = [Gate() for _ in troubles]
    held = providers.add("chat", *(["Begun, ", gate, "and finished."] for gate in gates))
    gateway.configure(load.provider, held, routes={"default": {"chain": [load.provider.candidate]}})
    gateway.start()
    with load:
        for number, (trouble, gate) in enumerate(zip(troubles, gates, strict=True)):
            load.served()
            time.sleep(load.chance.uniform(0, 0.2))
            with contextlib.ExitStack() as during:

                def strike(text, trouble=trouble, gate=gate):
                    if not gate.opened.is_set():
                        during.enter_context(trouble(gateway))
                        gate.open()

                conversation = gateway.conversation("chat", held.candidate, task="held")
                assert conversation.ask(on_text=strike).text == "Begun, and finished."
            eventually(lambda: health(gateway) == 200, "health to return", 60)
            assert len(held.calls) == number + 1
        load.served()
    assert not any(exchange.cut for exchange in load.exchanges)
    assert {exchange.status for exchange in load.exchanges} <= {200, 503}
    counts = load.audit()
    assert gateway.story(task="held").pick("attempt_ended", "outcome") == [("succeeded",)] * len(
        gates
    )
    assert not counts["interrupted"]
    return counts


def lost_acknowledgements(gateway, providers, *, rounds, seed, **load_options):
    load = Load(providers, seed, gateway, **load_options)
    gateway.configure(load.provider)
    with Relay(gateway.database_url) as relay:
        gateway.env["TALLYGATE_DATABASE_URL"] = relay.url
        gateway.start()
        with load:
            for number in range(rounds):
                load.served()
                relay.lose_reply(("attempt_started", "attempt_ended")[number % 2])
                eventually(lambda lost=number: relay.lost > lost, "a reply to be lost")
            load.served()
        assert all(exchange.whole for exchange in load.exchanges)
        counts = load.audit()
        gateway.stop()
    assert counts["attempts"] == counts["calls"]
    return counts


def health(gateway):
    return httpx.get(f"{gateway.url}/healthz", **LOOPBACK).status_code


def assert_out_of_service(gateway):
    eventually(lambda: health(gateway) == 503, "health to tell", 10)
    with pytest.raises(Refused, match="off the record"):
        gateway.conversation("chat").ask()


def postgres_processes(gateway):
    pid = (gateway.home / "postgres/data/postmaster.pid").read_text().split()[0]
    postmaster = psutil.Process(int(pid))
    postmaster.suspend()  # so that it starts no child that the list would miss
    return [postmaster, *postmaster.children()]


def _send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextlib.contextmanager
def killed(gateway):
    _send(postgres_processes(gateway), signal.SIGKILL)
    yield


@contextlib.contextmanager
def shut_down(gateway):
    for number in (signal.SIGINT, signal.SIGCONT):
        _send(postgres_processes(gateway)[:1], number)
    yield


@contextlib.contextmanager
def frozen(gateway):
    processes = postgres_processes(gateway)
    try:
        _send(processes, signal.SIGSTOP)
        assert_out_of_service(gateway)
        yield
    finally:
        _send(processes, signal.SIGCONT)
