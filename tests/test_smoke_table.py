"""Every row of the smoke table has a check, and every check a row."""

import ast
from pathlib import Path

from smoke.features import ROWS


def test_rows_and_checks_agree():
    checks = [
        f"{file.name}::{node.name}"
        for file in (Path(__file__).parent.parent / "smoke").glob("test_*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")
    ]

    assert sorted(row.check for row in ROWS) == sorted(checks)
