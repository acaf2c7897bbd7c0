"""Makes the checks opt-in, runs them by group, and reports what went wrong by its class."""

import os
from collections import defaultdict

import pytest

from smoke.features import ROWS, Blame, Trouble

GROUPS = ["install", "prerequisites", "product"]
BY_CHECK = {row.check: row for row in ROWS}


def row_of(item):
    return BY_CHECK.get(f"{item.path.name}::{item.originalname}")


def pytest_configure(config):
    for group in GROUPS:
        config.addinivalue_line("markers", f"{group}: a group of smoke checks")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if row := row_of(item):
            item.add_marker(row.group)
    items.sort(key=lambda item: GROUPS.index(row.group) if (row := row_of(item)) else 0)


def pytest_runtest_setup(item):
    if os.environ.get("TALLYGATE_SMOKE") != "1":
        pytest.skip("smoke checks run only with TALLYGATE_SMOKE=1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report, row = (yield), row_of(item)
    if row and call.excinfo and os.environ.get("TALLYGATE_SMOKE") == "1":
        error = call.excinfo.value
        blame = Blame.MISSING if report.skipped else row.blame
        report.blame = str(error.blame if isinstance(error, Trouble) else blame)
        report.trouble = (
            str(error).partition("\n")[0] if report.skipped else f"expected: {row.expected}"
        )
    return report


def pytest_terminal_summary(terminalreporter):
    lines = defaultdict(list)
    for outcome in ("failed", "error", "skipped"):
        for report in terminalreporter.stats.get(outcome, []):
            if hasattr(report, "blame"):
                lines[report.blame].append(f"{outcome}: {report.nodeid}: {report.trouble}")
    if lines:
        terminalreporter.section("by class")
    for blame in filter(lines.get, Blame):
        terminalreporter.line(f"{blame}: {len(lines[blame])}", bold=True)
        for line in lines[blame]:
            terminalreporter.line(f"  {line}")
