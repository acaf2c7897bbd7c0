"""Runs a function where only loopback exists, and where no process can outlive it."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from smoke.prerequisites import on_path


def isolated(function, *arguments, timeout=110):
    """Returns `function(*arguments)`, called in new network and process namespaces.

    The function, its arguments and its result must pickle. It inherits no environment variable.
    """
    unshare = [on_path("unshare", "install util-linux (Linux only)")]
    if os.geteuid() != 0:
        unshare += ["--map-current-user", "--keep-caps"]
    unshare += ["--net", "--pid", "--mount-proc", "--kill-child"]
    ip = on_path("ip", "install iproute2")
    trial = subprocess.run([*unshare, "true"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"this user may not create namespaces: {trial.stderr.strip()}")

    # The shell stays as process 1, to reap the detached Postgres when that exits.
    script = '"$0" link set lo up && "$@"; exit $?'
    with tempfile.NamedTemporaryFile() as result:
        subprocess.run(
            [*unshare, "sh", "-c", script, ip, sys.executable, "-m", __name__, result.name],
            input=pickle.dumps((function, arguments)),
            cwd=Path(__file__).parent.parent,
            env={"PATH": os.defpath},
            timeout=timeout,
            check=True,
        )
        return pickle.load(result)


def assert_isolated():
    up = [name for name, interface in psutil.net_if_stats().items() if interface.isup]
    assert up == ["lo"], f"A real agent runs only inside isolated(), but {up} are up"


if __name__ == "__main__":
    function, arguments = pickle.load(sys.stdin.buffer)
    Path(sys.argv[1]).write_bytes(pickle.dumps(function(*arguments)))
