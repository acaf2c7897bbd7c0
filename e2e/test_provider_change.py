"""One conversation goes from provider to provider, and the gateway restarts on the way."""

from e2e.kit.clients import CONVERSATIONS
from e2e.kit.script import Thinking, ToolCall

SIGNATURE = "U0lHTkVE"


def test_signatures_and_calls_survive_a_restart(own_gateway, providers):
    reading = [Thinking("Plan.", SIGNATURE), ToolCall("read", {"path": "a"}, "functions.read:0")]
    issuer, stranger = providers.add("anthropic", reading), providers.add("anthropic", reading[1:])
    own_gateway.configure(issuer, stranger)
    own_gateway.start()
    talks = [own_gateway.conversation(c, issuer.candidate, tools=["read"]) for c in CONVERSATIONS]
    answers = [talk.ask() for talk in talks]

    own_gateway.stop()
    own_gateway.start()

    for talk, answer in zip(talks, answers, strict=True):
        for provider in (stranger, issuer):
            talk.model = provider.candidate
            answer = talk.return_results({answer.calls[0].id: "ok"})
        assert SIGNATURE.encode() not in stranger.calls[-1].raw
        assert f'"signature":"{SIGNATURE}"'.encode() in issuer.calls[-1].raw
        turns = issuer.calls[-1].turns
        ids = [call.id for turn in turns for call in turn.calls]
        assert [id for turn in turns for id in turn.results] == ids
        assert len(set(ids)) == 2
    assert own_gateway.story().of("failure_decided") == []
