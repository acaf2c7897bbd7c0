"""Where the real programs are. An agent is never taken from PATH: that one is somebody's own."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

TOOLS = "TALLYGATE_SMOKE_TOOLS"


@dataclass(frozen=True)
class Prerequisite:
    variable: str  # overrides `location`
    location: str  # inside the tools folder
    install: str

    def find(self):
        """Its path, or a skip that says how to get it."""
        path = os.environ.get(self.variable)
        if not path and os.environ.get(TOOLS):
            path = Path(os.environ[TOOLS], self.location)
        if not path or not Path(path).exists():
            pytest.skip(f"set {TOOLS} to a folder and run `{self.install}`, or set {self.variable}")
        return Path(path).absolute()


NODE = Prerequisite(
    "TALLYGATE_SMOKE_NODE",
    "node/bin/node",
    f"micromamba create -y -p ${TOOLS}/node -c conda-forge nodejs=22",
)
CLAUDE_CODE = Prerequisite(
    "TALLYGATE_SMOKE_CLAUDE",
    "npm/node_modules/.bin/claude",
    f"npm install --prefix ${TOOLS}/npm @anthropic-ai/claude-code",
)
LLAMA_SERVER = Prerequisite(
    "TALLYGATE_SMOKE_LLAMA_SERVER",
    "llama/bin/llama-server",
    f"micromamba create -y -p ${TOOLS}/llama -c conda-forge 'llama.cpp=*=cpu*'",
)
SMOLLM2 = Prerequisite(
    "TALLYGATE_SMOKE_GGUF",
    "smollm2.gguf",
    f"uv run smoke/make_gguf.py ${TOOLS}/smollm2.gguf",
)


def on_path(program, install):
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH: {install}")
