"""What the product scenarios need of this machine."""

import os
import subprocess
import tempfile

import pytest

from smoke import prerequisites
from smoke.isolation import assert_isolated, isolated

NEEDED = {
    name.lower(): each
    for name, each in vars(prerequisites).items()
    if isinstance(each, prerequisites.Prerequisite)
}


def version_of(program, node):
    assert_isolated()
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": f"{node.parent}{os.pathsep}{os.defpath}", "HOME": home, "DO_NOT_TRACK": "1"}
        return subprocess.run([program, "--version"], env=env, capture_output=True, text=True)


def test_agents_can_be_isolated():
    isolated(assert_isolated)


@pytest.mark.parametrize("name", NEEDED)
def test_it_is_installed(name):
    path = NEEDED[name].find()
    if path.suffix == ".gguf":
        with path.open("rb") as model:
            assert model.read(4) == b"GGUF"
        return

    answer = isolated(version_of, path, prerequisites.NODE.find())

    print(answer.stdout or answer.stderr)
    assert answer.returncode == 0, answer
