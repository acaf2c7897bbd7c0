"""What the ledger tells afterwards."""

import json
from decimal import Decimal

import pytest

from e2e.kit.clients.base import Refused
from e2e.kit.gateway import eventually
from e2e.kit.script import Gate, HttpError, StreamError, Usage
from e2e.kit.story import Story


def test_the_story_and_the_bill_of_a_rescue(gateway, providers, task):
    limited = providers.add("chat", [HttpError(429, retry_after=600)])
    dying = providers.add("anthropic", [Usage(input=1000), "One, two, ", StreamError()])
    backup = providers.add("chat", ["three.", Usage(input=1100, output=50)])
    gateway.configure(limited, dying, backup)

    answer = gateway.conversation("anthropic", task=task).ask("Count to three.")

    events = gateway.printed_events("--task", task)
    story = Story(e for e in events if e["type"] != "cooldown_opened")
    assert {event["operation"] for event in story} == {answer.operation}
    assert [event["type"] for event in story] == [
        "operation_opened",
        *["attempt_started", "attempt_ended", "failure_decided"],
        *["attempt_started", "prefix_delivered", "attempt_ended", "failure_decided"],
        *["attempt_started", "prefix_delivered", "attempt_ended"],
        "operation_closed",
    ]
    assert "Count to three." in json.dumps(story.of("operation_opened"))
    assert story.pick("attempt_started", "provider", "purpose") == [
        (limited.name, "generation"),
        (dying.name, "generation"),
        (backup.name, "continuation"),
    ]
    assert story.pick("prefix_delivered", "attempt", "text") == [(2, "One, two, "), (3, "three.")]
    assert story.pick("failure_decided", "kind", "action") == [
        ("rate_limit", "advance"),
        ("overloaded", "advance"),
    ]
    assert story.pick("attempt_ended", "outcome", "usage_source") == [
        ("failed", "none"),
        ("failed", "estimated"),
        ("succeeded", "reported"),
    ]

    bill = {row["provider"]: row for row in gateway.report("--by", "provider", "--task", task)}
    wasted = bill[dying.name]
    assert Decimal(bill[limited.name]["cost_usd"]) == 0
    assert Decimal(bill[backup.name]["cost_usd"]) == Decimal("0.0012")
    assert (wasted["input_tokens"], wasted["estimated_attempts"]) == (1000, 1)
    assert 2 <= wasted["output_tokens"] <= 10
    cost = Decimal(1000 + 2 * wasted["output_tokens"]) / 1_000_000
    assert Decimal(wasted["cost_usd"]) == Decimal(wasted["failed_cost_usd"]) == cost


def test_an_attempt_is_on_record_by_the_time_the_provider_is_called(gateway, providers, task):
    seen = []

    def look_at_the_ledger(call):
        seen.extend(gateway.story(task=task))
        return ["Hello."]

    gateway.configure(providers.add("chat", look_at_the_ledger))

    gateway.conversation("chat", task=task).ask()

    assert [event["type"] for event in seen] == ["operation_opened", "attempt_started"]


def test_the_turns_of_a_conversation_share_a_session(gateway, providers, client, task):
    gateway.configure(providers.add("chat", ["Hello."]))
    conversation = gateway.conversation(client, task=task)

    conversation.ask("First question.")
    conversation.ask("Second question.")
    gateway.conversation(client, task=task).ask("Another matter.")

    story = gateway.story(task=task)
    first, second, other = (e["session"] for e in story if e["type"] == "operation_opened")
    assert first == second != other


def test_a_key_that_the_provider_echoes_is_kept_nowhere(gateway, providers, wire, task):
    provider = providers.add(wire, lambda call: [HttpError(401, f"Incorrect key: {call.key}")])
    gateway.configure(provider)

    with pytest.raises(Refused, match="Incorrect key") as refusal:
        gateway.conversation("chat", task=task).ask()

    ledger = json.dumps(gateway.story())
    assert "Incorrect key" in ledger
    for secret in (*provider.keys, gateway.token):
        assert secret not in ledger
        assert secret not in gateway.log
        assert secret not in str(refusal.value)


class HangUp(Exception):
    pass


def test_a_hang_up_stops_the_provider_and_is_billed(gateway, providers, client, wire, task):
    provider = providers.add(wire, ["A long story begins", Gate()])
    backup = providers.add(wire, ["Unused."])
    gateway.configure(provider, backup)

    def hang_up(text):
        raise HangUp

    with pytest.raises(HangUp):
        gateway.conversation(client, task=task).ask(on_text=hang_up)

    assert provider.calls[0].hung_up.wait(10)
    [closed] = eventually(lambda: gateway.story(task=task).of("operation_closed"), "the closing")
    [ended] = gateway.story(task=task).of("attempt_ended")
    assert (closed["outcome"], ended["outcome"]) == ("cancelled", "cancelled")
    assert ended["usage_source"] == "estimated"
    assert Decimal(ended["cost_usd"]) > 0
    assert backup.calls == []
