"""Starting, and being configured."""

import socket

import pytest

from e2e.kit.clients.base import Refused
from e2e.kit.gateway import Gateway, eventually


def refusal_to_start(gateway):
    result = gateway.run("serve", "--port", str(gateway.port))
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_config_mistake_names_the_nearest_setting(own_gateway):
    own_gateway.write_config("[retry]\natempts = 2\n")

    message = refusal_to_start(own_gateway)

    assert "atempts" in message
    assert "attempts" in message


def test_a_busy_port_is_named(own_gateway):
    with socket.create_server(("127.0.0.1", own_gateway.port)):
        assert str(own_gateway.port) in refusal_to_start(own_gateway)


def test_an_unreachable_database_is_named_without_its_password():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with Gateway(f"postgresql://books:hunter2@{address}/books") as gateway:
            message = refusal_to_start(gateway)

    assert address in message
    assert "hunter2" not in message


def test_with_no_config_it_starts_and_says_how_to_add_a_provider(own_gateway, providers):
    own_gateway.start()

    with pytest.raises(Refused, match="MODEL"):
        own_gateway.conversation("anthropic", model="claude-sonnet-4-5").ask()
    eventually(lambda: "MODEL" in own_gateway.log, "advice in the log")

    own_gateway.configure(providers.add("chat", ["Hello."]))
    assert own_gateway.conversation("anthropic", model="claude-sonnet-4-5").ask().text == "Hello."


def test_a_bad_edit_is_reported_and_ignored(gateway, providers):
    gateway.configure(providers.add("chat", ["Hello."]))
    gateway.conversation("chat").ask()

    gateway.write_config("[cooldown]\nbase_seconds = 1\n")

    assert gateway.conversation("chat").ask().text == "Hello."
    eventually(lambda: "base_seconds" in gateway.log, "the mistake in the log")
