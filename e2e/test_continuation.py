"""A provider fails in mid-answer."""

import pytest

from e2e.kit.clients.base import Refused
from e2e.kit.script import (
    Cut,
    EarlyEnd,
    Gate,
    HalfToolCall,
    HttpError,
    StreamError,
    Thinking,
    ToolCall,
    Turn,
    Usage,
)

OPENING = "The lighthouse keeper climbed the stairs "
REST = "and lit the lamp."
DOWN = [HttpError(529, "Overloaded")]


@pytest.mark.parametrize(
    "death", [Cut(), EarlyEnd(), StreamError()], ids=lambda d: type(d).__name__
)
def test_the_backup_finishes_the_answer(gateway, providers, client, wire, backup_wire, death):
    first = providers.add(wire, [OPENING, death], DOWN)
    backup = providers.add(backup_wire, [REST])
    gateway.configure(first, backup)

    answer = gateway.conversation(client).ask("Go on.")

    assert (answer.text, answer.stop) == (OPENING + REST, "end")
    assert answer.outline == ["start", "text", "end"]
    [call] = backup.calls
    question, prefix, resume = call.turns
    assert (question, prefix) == (Turn("user", "Go on."), Turn("assistant", OPENING))
    assert resume.role == "user"


def test_a_stalled_provider_is_left(gateway, providers, wire):
    first = providers.add(wire, [OPENING, Gate()], DOWN)
    first.settings["timeouts"] = {"idle_s": 0.3}
    gateway.configure(first, providers.add(wire, [REST]))

    assert gateway.conversation("anthropic").ask().text == OPENING + REST
    assert first.calls[0].hung_up.wait(10)


def test_a_provider_that_recovers_finishes_its_own_answer(gateway, providers, wire):
    first = providers.add(wire, [OPENING, Cut()], [REST])
    backup = providers.add(wire, ["Unused."])
    gateway.configure(first, backup)

    assert gateway.conversation("chat").ask().text == OPENING + REST
    assert backup.calls == []


@pytest.mark.parametrize(
    ("continuation", "added"),
    [
        (["climbed the ", "stairs and lit", " the lamp."], REST),
        (list(OPENING + REST), REST),
        (["stairs creak."], "stairs creak."),
    ],
    ids=["repeats_the_end", "starts_again", "short_overlap_is_chance"],
)
def test_repeated_text_is_trimmed(gateway, providers, client, continuation, added):
    first = providers.add("anthropic", [OPENING, StreamError()])
    gateway.configure(first, providers.add("chat", continuation))

    assert gateway.conversation(client).ask().text == OPENING + added


def test_a_continuation_that_adds_nothing_is_a_failure(gateway, providers):
    first = providers.add("anthropic", [OPENING, StreamError()])
    gateway.configure(first, providers.add("chat", [OPENING]), providers.add("chat", [REST]))

    assert gateway.conversation("anthropic").ask().text == OPENING + REST


def test_thinking_does_not_cross_the_seam(gateway, providers, client, backup_wire):
    first = providers.add("anthropic", [Thinking("Plan A", "sig-of-a"), OPENING, StreamError()])
    backup = providers.add(backup_wire, [Thinking("Plan B"), REST])
    gateway.configure(first, backup)

    answer = gateway.conversation(client).ask()

    assert (answer.thinking, answer.text) == ("Plan A", OPENING + REST)
    assert answer.outline == ["start", "thinking", "text", "end"]
    assert b"Plan A" not in backup.calls[0].raw
    assert b"sig-of-a" not in backup.calls[0].raw


def test_usage_is_the_size_of_the_conversation_not_the_sum_of_attempts(gateway, providers, client):
    first = providers.add("anthropic", [Usage(input=9000), OPENING, StreamError()])
    gateway.configure(first, providers.add("anthropic", [Usage(input=9050, output=6), REST]))

    usage = gateway.conversation(client).ask().usage

    assert usage.input + usage.output == pytest.approx(9050, abs=100)


def test_a_whole_tool_call_is_handed_over(gateway, providers, client, wire):
    whole = ToolCall("write", {"path": "whole.txt"}, "call_1")
    half = HalfToolCall("write", {"path": "half.txt"}, "call_2")
    first = providers.add(wire, ["Writing.", whole, half, Cut()])
    backup = providers.add(wire, ["Unused."])
    gateway.configure(first, backup)

    answer = gateway.conversation(client, tools=["write"]).ask()

    assert (answer.text, answer.calls, answer.stop) == ("Writing.", [whole], "tools")
    assert (len(first.calls), backup.calls) == (1, [])


def test_half_a_tool_call_is_seen_by_no_one(gateway, providers, client, wire, backup_wire):
    half = HalfToolCall("write", {"path": "abandoned-in-the-middle-of-this-long-path"}, "call_lost")
    whole = ToolCall("write", {"path": "kept.txt"})
    backup = providers.add(backup_wire, [whole])
    gateway.configure(providers.add(wire, [OPENING, half, Cut()], DOWN), backup)

    answer = gateway.conversation(client, tools=["write"]).ask()

    assert (answer.text, answer.calls) == (OPENING, [whole])
    assert answer.outline == ["start", "text", "call", "end"]
    assert b"abandoned" not in backup.calls[0].raw
    assert b"call_lost" not in backup.calls[0].raw


def test_a_whole_call_is_abandoned_when_the_failure_is_not_retryable(gateway, providers, client):
    doomed = ToolCall("write", {"path": "abandoned.txt"})
    first = providers.add("anthropic", [doomed, StreamError(403, "Not allowed")])
    backup = providers.add("chat", ["Nothing to write."])
    gateway.configure(first, backup)

    answer = gateway.conversation(client, tools=["write"]).ask()

    assert (answer.text, answer.calls, answer.stop) == ("Nothing to write.", [], "end")
    assert b"abandoned" not in backup.calls[0].raw


def test_without_streaming_the_backup_starts_afresh(gateway, providers, client, wire):
    backup = providers.add(wire, ["A different story."])
    gateway.configure(providers.add(wire, [OPENING, Cut()], DOWN), backup)

    answer = gateway.conversation(client).ask("Go on.", stream=False)

    assert answer.text == "A different story."
    assert backup.calls[0].turns == [Turn("user", "Go on.")]


def test_with_no_one_left_the_stream_ends_in_an_error(gateway, providers, client):
    first = providers.add("anthropic", [OPENING, StreamError()], DOWN)
    backup = providers.add("chat", [HttpError(403)])
    gateway.configure(first, backup)

    with pytest.raises(Refused) as refusal:
        gateway.conversation(client).ask()

    assert refusal.value.partial.text == OPENING
    assert "end" not in refusal.value.partial.outline
    attempts = refusal.value.error["tallygate"]["attempts"]
    assert [(a["provider"], a["kind"]) for a in attempts] == [
        (first.name, "overloaded"),
        (backup.name, "permission"),
    ]
