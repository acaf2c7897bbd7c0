"""Turns TOML into `Settings`, and pydantic's complaints into one line that quotes no value."""

import re
import tomllib
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from gateway.config.mistakes import ConfigError, nearest, place, quoted, suggestion
from gateway.config.settings import Settings

EXPECTED = {
    "missing": "is missing",
    "dict_type": "should be a table",
    "model_type": "should be a table",
    "list_type": "should be a list",
    "tuple_type": "should be a list",
    "string_type": "should be text in quotes",
}


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except RecursionError:
        raise ConfigError("not valid TOML: nested too deeply") from None
    except (ValueError, ArithmeticError) as error:
        raise ConfigError(f"not valid TOML: {error}") from None


def validate(document: object) -> Settings:
    try:
        return Settings.model_validate(document)
    except ValidationError as invalid:
        # A misspelt setting is the cause of the missing one beside it.
        error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path, value = error["loc"], error["input"]
    if error["type"] == "extra_forbidden":
        problem = _unknown_setting(path, value)
    elif path == ("budgets",):
        problem = "should be a list: start each budget with [[budgets]]"
    else:
        problem = EXPECTED.get(error["type"]) or error["msg"].removeprefix("Input ")
    if error["type"] == "literal_error" and isinstance(value, str):
        close = nearest(value, re.findall(r"'(.*?)'", error["ctx"]["expected"]))
        problem += f"; did you mean {quoted(close)}?" if close else ""
    raise ConfigError(f"{place(*path) or 'the config'}: {problem}")


def _unknown_setting(path: Sequence[str | int], value: object) -> str:
    name, valid = str(path[-1]), _settings_at(path[:-1])
    if name in ("reasoning", "default_provider"):
        return "unknown setting here; it belongs at the top of the file, before any [section]"
    if len(path) == 3 and isinstance(value, dict) and not nearest(name, valid):
        whole = quoted(f"{path[1]}.{name}")
        return f"unknown setting; a name with a dot needs quotes, as in [{path[0]}.{whole}]"
    return "unknown setting" + suggestion(name, valid)


def _settings_at(path: Sequence[str | int]) -> list[str]:
    shape: Any = Settings
    for step in path:
        if get_origin(shape) in (dict, list):
            shape = get_args(shape)[-1]
        else:
            shape = shape.model_fields[step].annotation
            if type(None) in get_args(shape):
                shape = get_args(shape)[0]
    return list(shape.model_fields) if issubclass(shape, BaseModel) else []
