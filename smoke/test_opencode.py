"""OpenCode finishes a tool-using task over other protocols, while its first provider dies."""

import pytest

from e2e.kit.story import Story
from smoke.agents import OpenCode
from smoke.isolation import isolated
from smoke.tool_task import CLOSING, OPENING, REST, run_task


@pytest.mark.parametrize(
    ("speaks", "first", "backup", "dies", "said"),
    [
        pytest.param("chat", "anthropic", "anthropic", "in_the_call", OPENING + REST, id="chat"),
        pytest.param("anthropic", "chat", "chat", "after_the_call", OPENING, id="messages"),
        pytest.param("responses", "gemini", "chat", "in_the_call", OPENING + REST, id="responses"),
    ],
)
def test_opencode_finishes_over_other_protocols(speaks, first, backup, dies, said):
    agent = OpenCode(speaks)

    outcome = isolated(run_task, agent, first, backup, dies)

    story = Story(outcome.events)
    print(outcome.version, outcome.said, story.pick("attempt_ended", "provider", "outcome"))
    assert outcome.process.returncode == 0, outcome.process
    assert agent.final_text(outcome.process.stdout) == CLOSING
    assert outcome.log_lines == ["ran"]
    assert [text.strip() for text in outcome.said] == [said.strip()]
    assert story.pick("operation_opened", "protocol") == [(speaks,)] * 2
    assert story.pick("operation_closed", "outcome") == [("succeeded",)] * 2
    assert story.pick("attempt_ended", "provider", "outcome")[0] == ("first", "failed")
