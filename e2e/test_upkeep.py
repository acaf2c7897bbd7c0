"""The ledger's commands, beside a running gateway."""

import json
import subprocess

from e2e.kit.gateway import COMMAND
from e2e.kit.script import Usage


def test_follow_verify_rebuild_and_prune(own_gateway, providers, postgres):
    gateway = own_gateway
    gateway.configure(providers.add("chat", ["Hello.", Usage(input=1000, output=0)]))
    gateway.start()
    command = [COMMAND, "ledger", "events", "--follow"]
    with subprocess.Popen(command, env=gateway.env, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["type"] == "config_loaded"
            gateway.conversation("chat", task="t").ask("A secret.")
            followed = [json.loads(follower.stdout.readline()) for _ in range(5)]
        finally:
            follower.terminate()
    assert (follower.returncode, followed[-1]["type"]) == (0, "operation_closed")

    postgres.execute("UPDATE attempts SET cost_usd = 5")
    postgres.commit()
    damaged = gateway.run("ledger", "verify", "--format", "json")
    [fault] = json.loads(damaged.stdout)["faults"]
    assert (damaged.returncode, fault["operation"]) == (1, followed[0]["operation"])
    assert "cost_usd is 5, but the events give 0.001" in fault["message"]

    rebuilt = gateway.run("ledger", "rebuild")
    assert rebuilt.stdout == "Repaired 1 row of attempts.\n" and "Folding events" in rebuilt.stderr

    assert "say what to prune" in gateway.call("ledger", "prune").stderr
    assert "content of 3 events" in gateway.read("ledger", "prune", "--older-than", "0d")
    assert "A secret." not in json.dumps(gateway.story(task="t"))
    assert gateway.read("ledger", "verify") == "Checked 6 events: no faults.\n"
