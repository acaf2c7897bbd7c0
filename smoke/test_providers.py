"""Paid providers, one for each protocol and a reseller."""

import os

import pytest

from e2e.kit.clients.base import Refused
from e2e.kit.gateway import Gateway
from gateway.providers.catalog import catalog
from smoke.features import Blame, Trouble

MODELS = {
    "anthropic": "claude-haiku-4-5",
    "openai": "gpt-5-mini",
    "google": "gemini-2.5-flash",
    "openrouter": "moonshotai/kimi-k2",
}
BLAME = {
    "rate_limit": Blame.RATE_LIMIT,
    **dict.fromkeys(["overloaded", "timeout", "upstream", "unavailable"], Blame.OUTAGE),
    **dict.fromkeys(["authentication", "permission"], Blame.MISSING),
}
NETWORK = ("HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE")


@pytest.mark.parametrize("provider", MODELS)
def test_a_real_provider_calls_a_tool(provider):
    variables = catalog()[provider].variables
    if not any(map(os.environ.get, variables)):
        pytest.skip(f"set {variables[0]}")
    model = os.environ.get(f"TALLYGATE_SMOKE_MODEL_{provider.upper()}", MODELS[provider])

    with Gateway() as gateway:
        gateway.env |= {
            name: os.environ[name] for name in (*variables, *NETWORK) if name in os.environ
        }
        conversation = gateway.start().conversation(
            "anthropic", f"{provider}/{model}", tools=["read"]
        )
        try:
            asked = conversation.ask("Use the tool to read colour.txt, then tell me the colour.")
            answer = conversation.return_results({call.id: "teal" for call in asked.calls})
        except Refused as refusal:
            kind = refusal.error.get("tallygate", {}).get("kind")
            blame = BLAME.get(kind, Blame.CHANGED_API) if kind else Blame.OURS
            raise Trouble(blame, str(refusal)) from refusal
        [bill] = gateway.report("--by", "provider")

    print(answer.text, bill)
    assert [call.name for call in asked.calls] == ["read"]
    assert "teal" in answer.text.lower()
    assert bill["output_tokens"] > 0
    assert bill["estimated_attempts"] == 0
