"""Each client on each provider, with nothing going wrong."""

import base64

import pytest

from e2e.kit.script import Gate, Stop, Thinking, ToolCall, Turn, Usage

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "folded"])
def test_thinking_text_calls_and_usage_arrive(gateway, providers, client, wire, stream):
    calls = [
        ToolCall("read", {"path": "é.py"}, "call_1"),
        ToolCall("read", {"path": "b"}, "call_2"),
    ]
    usage = Usage(input=70, output=30, cache_read=500)
    script = [Thinking("Two files."), "Reading ", "both \u2028 🙂", *calls, usage]
    provider = providers.add(wire, script)
    gateway.configure(provider)

    conversation = gateway.conversation(client, tools=["read"], system="Be brief.")
    answer = conversation.ask("Compare them.", stream=stream)

    assert (answer.thinking, answer.text) == ("Two files.", "Reading both \u2028 🙂")
    assert (answer.calls, answer.stop, answer.usage) == (calls, "tools", usage)
    [call] = provider.calls
    assert call.turns == [Turn("system", "Be brief."), Turn("user", "Compare them.")]
    assert call.tools == ["read"]
    if wire == "gemini":
        assert call.path == f"models/{provider.model}:streamGenerateContent"
    else:
        assert (call.body["model"], call.body["stream"]) == (provider.model, True)


def test_text_reaches_the_client_while_the_provider_is_still_writing(
    gateway, providers, client, wire
):
    gate = Gate()
    gateway.configure(providers.add(wire, ["First, ", gate, "second."]))

    answer = gateway.conversation(client).ask(on_text=lambda text: gate.open())

    assert (answer.text, answer.outline) == ("First, second.", ["start", "text", "end"])


def test_tool_results_return_to_the_calls_that_asked_for_them(gateway, providers, client, wire):
    calls = [ToolCall("read", {"path": "a"}, "call_1"), ToolCall("read", {"path": "b"}, "call_2")]
    provider = providers.add(wire, calls, ["They differ."])
    gateway.configure(provider)
    conversation = gateway.conversation(client, tools=["read"])

    asked = conversation.ask().calls
    answer = conversation.return_results({c.id: f"inside {c.arguments['path']}" for c in asked})

    assert answer.text == "They differ."
    _, assistant, *rest = provider.calls[1].turns
    results = {id: text for turn in rest for id, text in turn.results.items()}
    assert assistant.calls == calls
    assert [results[call.id] for call in assistant.calls] == ["inside a", "inside b"]


def test_an_image_reaches_the_provider(gateway, providers, client, wire):
    provider = providers.add(wire, ["A red dot."])
    gateway.configure(provider)

    gateway.conversation(client).ask("What is this?", images=[("image/png", PIXEL)])

    assert provider.calls[0].turns == [Turn("user", "What is this?", [("image/png", PIXEL)])]


def test_reaching_the_output_limit_is_an_ending_not_a_failure(gateway, providers, client, wire):
    provider = providers.add(wire, ["Once upon a", Stop("length")])
    gateway.configure(provider)

    answer = gateway.conversation(client).ask()

    assert (answer.text, answer.stop, len(provider.calls)) == ("Once upon a", "length", 1)


def test_tokens_are_counted_without_calling_a_provider(gateway, providers):
    provider = providers.add("chat", ["Unused."])
    gateway.configure(provider)

    with gateway.conversation("anthropic").sdk() as sdk:
        short, long = (
            sdk.messages.count_tokens(
                model="default", messages=[{"role": "user", "content": " word" * words}]
            ).input_tokens
            for words in (10, 1010)
        )

    assert 10 <= short < 50
    assert long - short == pytest.approx(1000, rel=0.3)
    assert provider.calls == []
