"""An installed Tallygate runs its demo away from the checkout. These need a package index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from smoke.prerequisites import on_path

CHECKOUT = Path(__file__).parent.parent

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def uv(tmp_path):
    program = on_path("uv", "pip install uv")
    folders = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}

    def run(*arguments):
        command = [program, *arguments, "--quiet", "--python", sys.executable]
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
