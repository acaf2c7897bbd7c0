import os

import pytest


def pytest_runtest_setup(item):
    if os.environ.get("TALLYGATE_SMOKE") != "1":
        pytest.skip("smoke checks run only with TALLYGATE_SMOKE=1")
