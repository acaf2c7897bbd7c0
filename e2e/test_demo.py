"""`tallygate demo`."""

import os
import re
import signal
import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import psutil
import pytest

from e2e.kit.gateway import COMMAND, free_port


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory(prefix="tg-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def start_demo(scratch, folder=None):
    """With settings of the user's that would break the demo, were they to reach it."""
    closed = f"127.0.0.1:{free_port()}"
    env = {
        "PATH": os.defpath,
        "TMPDIR": str(scratch),
        "TALLYGATE_HOME": str(scratch / "the-users-own"),
        "TALLYGATE_DATABASE_URL": f"postgresql://{closed}/mine",
        "MODEL": "nowhere/model",
        "HTTP_PROXY": f"http://{closed}",
        "all_proxy": f"http://{closed}",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [COMMAND, "demo"], env=env, cwd=folder, text=True, start_new_session=True, **pipes
    )


def leftovers(scratch):
    processes = [
        process.info
        for process in psutil.process_iter(["pid", "cmdline", "cwd"])
        if str(scratch) in str(process.info)
    ]
    return processes + list(scratch.iterdir())


def test_the_demo_tells_its_story_and_leaves_only_a_workbook(scratch, tmp_path):
    demo = start_demo(scratch, tmp_path)
    output, errors = demo.communicate()

    assert (demo.returncode, errors) == (0, "")
    assert leftovers(scratch) == []
    assert max(map(len, output.splitlines())) <= 80
    prose = " ".join(output.split())
    assert "is written in local time and read back as UTC" in prose
    assert "The page filters by customer and sorts by date, so add one index on" in prose
    assert "tallygate serve" in prose
    assert "permission -> advance" in prose[prose.index("replayed") :]
    assert "1 of 1 match the recording" in prose
    workbook = openpyxl.load_workbook(tmp_path / "tallygate-demo.xlsx")
    assert "fix-login" in {cell.value for sheet in workbook for row in sheet for cell in row}
    bill = output[output.index("The bill") : output.index("The same as")]
    rows = re.findall(r"^ *(\S+) +(scripted-\w) .*?\$([\d.]+)", bill, re.MULTILINE)
    assert {(task, provider): Decimal(cost) > 0 for task, provider, cost in rows} == {
        ("fix-login", "scripted-a"): True,
        ("fix-login", "scripted-b"): True,
        ("release-notes", "scripted-b"): False,
        ("release-notes", "scripted-c"): True,
        ("add-index", "scripted-c"): True,
        ("nightly-audit", "scripted-c"): True,
    }


@pytest.mark.parametrize("at", ["Starting", "Why does the login test fail"])
def test_ctrl_c_leaves_nothing(scratch, at):
    demo = start_demo(scratch)
    assert any(at in line for line in demo.stdout)

    os.killpg(demo.pid, signal.SIGINT)
    _, errors = demo.communicate()

    assert (demo.returncode, errors) == (130, "")
    assert leftovers(scratch) == []


def test_a_reader_that_leaves_early_ends_the_demo_quietly(scratch):
    demo = start_demo(scratch)
    assert any("Starting" in line for line in demo.stdout)

    demo.stdout.close()
    _, errors = demo.communicate()

    assert errors == ""
    assert leftovers(scratch) == []
