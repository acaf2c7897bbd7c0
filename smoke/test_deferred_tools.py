"""Claude Code finds a deferred tool and uses it, over a provider that knows no such thing."""

import tempfile
from pathlib import Path

from e2e.kit.gateway import Gateway
from e2e.kit.provider import ProviderHost
from e2e.kit.script import ToolCall
from smoke.agents import ClaudeCode
from smoke.isolation import isolated

DEFERRED = "CronList"


def search_and_call(agent):
    search = ToolCall("ToolSearch", {"query": f"select:{DEFERRED}"}, "call_1")
    with ProviderHost() as host, Gateway() as gateway, tempfile.TemporaryDirectory() as scratch:
        provider = host.add("chat", [search], [ToolCall(DEFERRED, {}, "call_2")], ["Done."])
        gateway.configure(provider)
        process = agent.run(gateway, "List the scheduled jobs.", Path(scratch), Path(scratch))
    results = {id: text for turn in provider.calls[-1].turns for id, text in turn.results.items()}
    return process, [call.tools for call in provider.calls], results


def test_a_deferred_tool_is_offered_once_it_is_found():
    agent = ClaudeCode()

    process, offered, results = isolated(search_and_call, agent)

    print(offered, results)
    assert agent.final_text(process.stdout) == "Done."
    assert [DEFERRED in tools for tools in offered] == [False, True, True]
    assert DEFERRED in results["call_1"]
    assert "error" not in results["call_2"]
