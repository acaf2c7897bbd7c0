"""Installing, upgrading and removing Tallygate, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from e2e.kit.gateway import Gateway
from e2e.kit.provider import ProviderHost
from e2e.kit.script import Cut, HttpError
from smoke.prerequisites import on_path

CHECKOUT = Path(__file__).parent.parent

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def uv(tmp_path):
    program = on_path("uv", "pip install uv")
    folders = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}

    def run(*arguments):
        python = [] if "uninstall" in arguments else ["--python", sys.executable]
        command = [program, *arguments, "--quiet", *python]
        subprocess.run(command, env=os.environ | folders, cwd=tmp_path, check=True)

    return run


def assert_demo_runs(folder):
    result = subprocess.run(
        [folder / "bin" / "tallygate", "demo"],
        env={"PATH": os.defpath, "HOME": str(folder)},
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "continuation" in result.stdout


def test_a_wheel(uv, tmp_path):
    uv("build", CHECKOUT, "--out-dir", tmp_path / "dist")
    [wheel] = tmp_path.glob("dist/*.whl")
    uv("tool", "install", wheel)

    assert_demo_runs(tmp_path)


def test_the_last_commit_by_its_git_url(uv, tmp_path):
    uv("tool", "install", f"git+{CHECKOUT.as_uri()}")

    assert_demo_runs(tmp_path)


@pytest.fixture
def used(uv, tmp_path, monkeypatch):
    """A home that an earlier commit (TALLYGATE_SMOKE_UPGRADE_FROM, or the last) has served from."""
    earlier = os.environ.get("TALLYGATE_SMOKE_UPGRADE_FROM", "HEAD")
    commit = subprocess.check_output(["git", "rev-parse", earlier], cwd=CHECKOUT, text=True)
    uv("tool", "install", f"git+{CHECKOUT.as_uri()}@{commit.strip()}")
    monkeypatch.setattr("e2e.kit.gateway.COMMAND", str(tmp_path / "bin" / "tallygate"))
    with ProviderHost() as host, Gateway() as gateway:
        first = host.add("chat", ["Once", Cut()], [HttpError(429, retry_after=3600)])
        gateway.configure(first, host.add("anthropic", [" more."]))
        gateway.start().conversation("chat", task="before").ask()
        gateway.stop()
        yield gateway


def test_an_upgrade_over_existing_data(uv, used, tmp_path):
    events, bill = used.printed_events("--task", "before"), used.report("--by", "provider")
    used.output("replay", "export", "last", "-o", tmp_path / "before.bundle")

    uv("tool", "install", "--force", "--reinstall-package", "tallygate", CHECKOUT)

    for was, now in zip(events, used.printed_events("--task", "before"), strict=True):
        assert was["data"].items() <= now["data"].items()
    for was, now in zip(bill, used.report("--by", "provider"), strict=True):
        assert was.items() <= now.items()
    used.output("ledger", "verify")
    used.output("replay", "run", tmp_path / "before.bundle")
    answer = used.start().conversation("chat").ask()
    [skip] = used.story(operation=answer.operation).of("candidate_skipped")
    assert (answer.text, skip["reason"]) == (" more.", "cooldown")


def test_uninstalling_leaves_only_the_data(uv, used, tmp_path):
    uv("tool", "uninstall", "tallygate")

    assert list(tmp_path.glob("*/tallygate*")) == []
    commands = [str(process.info) for process in psutil.process_iter(["cmdline"])]
    assert [command for command in commands if str(tmp_path) in command] == []
    assert used.config_path.exists()
    assert used.story(task="before").of("operation_closed")[0]["outcome"] == "succeeded"
