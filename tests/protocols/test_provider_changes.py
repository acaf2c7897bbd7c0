"""A conversation may go to another provider between any two turns."""

import json
import re

import pytest

from e2e.kit import script
from gateway.protocols.conversation import Thinking, ToolCall, ToolResult
from gateway.protocols.registry import CODECS
from tests.protocols import bodies
from tests.protocols.kit import call
from tests.protocols.pairs import (
    clients,
    hear,
    parts,
    providers,
    read,
    received,
    relay,
    reply,
    results,
)

SIGNATURE = "U0lHTkVE"
SEAL = b"dGcx"
IDS = {"anthropic": r"[\w-]+", "chat": r".{1,40}", "responses": r".{1,64}", "gemini": r".+"}
NAMES = dict.fromkeys(CODECS, r"[\w-]{1,64}") | {
    "anthropic": r"[\w-]{1,128}",
    "gemini": r"[a-zA-Z_][\w.:-]{0,63}",
}


def turn(client, entries, provider, *steps, **fields):
    """The history after the client has heard the provider and run its calls."""
    request = read(client, bodies.body(client, entries, **fields))
    heard = hear(client, relay(request, provider, reply(provider, *steps), issuer=provider))
    return [*entries, *heard.entries, *results(client, heard.calls)]


@clients
@pytest.mark.parametrize("first", [name for name in CODECS if name != "chat"])
@pytest.mark.parametrize("last_step", [script.ToolCall("read", {}), "Done."], ids=["call", "text"])
def test_a_signature_goes_back_to_its_issuer_and_to_no_other(client, first, last_step):
    thought = script.Thinking("Plan.", SIGNATURE)
    entries = turn(client, [bodies.says(client, "Hello")], first, thought, last_step)
    request = read(client, bodies.body(client, entries))

    def carried(provider, **target):
        body = call(request, provider, **target).body
        assert SEAL not in body
        return SIGNATURE.encode() in body

    assert carried(first, issuer=first)
    assert not carried(first, issuer=first, strip_signatures=True)
    assert not any(carried(provider, issuer="another key") for provider in CODECS)


@clients
def test_signed_thinking_returns_to_messages_with_its_exact_text(client):
    steps = [script.Thinking(" Plan\n", SIGNATURE), "So.", script.ToolCall("read", {})]
    entries = turn(client, [bodies.says(client, "Hello")], "anthropic", *steps)

    made = call(read(client, bodies.body(client, entries)), "anthropic", issuer="anthropic")

    first = json.loads(made.body)["messages"][1]["content"][0]
    assert first == {"type": "thinking", "thinking": " Plan\n", "signature": SIGNATURE}


@clients
@providers
def test_a_history_that_every_provider_added_to_is_fit_for_any(client, provider):
    entries = [bodies.says(client, "Hello")]
    for author in CODECS:
        for call_id in ("functions.read:0", "functions.read:0", "x" * 90):
            asked = script.ToolCall("read", {"path": author}, call_id)
            entries = turn(client, entries, author, script.Thinking("Hm.", SIGNATURE), asked)

    made, got = received(read(client, bodies.body(client, entries)), provider, issuer="new")

    ids = [made_call.id for made_call in parts(got, ToolCall)]
    assert len(set(ids)) == len(ids) == 3 * len(CODECS)
    assert all(re.fullmatch(IDS[provider], call_id) for call_id in ids)
    assert [result.call_id for result in parts(got, ToolResult)] == ids
    assert SIGNATURE.encode() not in made.body
    takes_unsigned = provider == "chat" or client == provider == "gemini"
    assert takes_unsigned or not parts(got, Thinking)
    if provider == "gemini":
        assert made.body.count(b"skip_thought_signature_validator") >= 1
    if provider == "responses":
        assert json.loads(made.body)["store"] is False


@clients
@providers
def test_reasoning_is_replayed_to_a_chat_model_that_needs_it(client, provider):
    steps = [script.Thinking("Plan.", SIGNATURE), script.ToolCall("read", {})]
    entries = turn(client, [bodies.says(client, "Hello")], provider, *steps)
    request = read(client, bodies.body(client, entries))

    def replayed(mode):
        messages = json.loads(call(request, "chat", {"reasoning_replay": mode}).body)["messages"]
        return next(m for m in messages if m["role"] == "assistant").get("reasoning_content")

    assert (replayed("require"), replayed("strip")) == ("Plan.", None)


@clients
@providers
def test_an_unfit_tool_name_is_changed_and_restored(client, provider):
    name = "9mcp/" + "long" * 40
    declared = bodies.tools(client, name)
    [offered] = received(read(client, bodies.body(client, **declared)), provider)[1].tools

    asked = script.ToolCall(offered.name, {})
    entries = turn(client, [bodies.says(client, "Hello")], provider, asked, **declared)

    request = read(client, bodies.body(client, entries, **declared))
    assert re.fullmatch(NAMES[provider], offered.name)
    assert [c.name for c in parts(request, ToolCall)] == [name]
    assert [c.name for c in parts(received(request, provider)[1], ToolCall)] == [offered.name]


@clients
@pytest.mark.parametrize("provider", [name for name in CODECS if name != "gemini"])
def test_a_union_at_a_schema_s_root_becomes_one_object(client, provider):
    schema = {"anyOf": [bodies.PATH, bodies.VERDICT]}
    request = read(client, bodies.body(client, **bodies.tools(client, schema=schema)))

    [tool] = received(request, provider)[1].tools

    assert (tool.schema["type"], list(tool.schema["properties"])) == ("object", ["path", "verdict"])
    assert "anyOf" not in tool.schema
