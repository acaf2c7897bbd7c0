"""Tools that OpenAI defines and the client runs. To other protocols they are plain functions."""

from dataclasses import dataclass

from gateway.protocols.conversation import Json


@dataclass(frozen=True, slots=True)
class Builtin:
    id_prefix: str
    argument_field: str  # where its call item holds the arguments, as an object
    output_type: str
    description: str
    schema: Json


def _object(required: list[str], **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required}


_STRING: Json = {"type": "string"}
_STRINGS: Json = {"type": "array", "items": _STRING}
_INTEGER: Json = {"type": "integer"}

# By the tool's type. Its call item's type is that, with `_call`.
BUILTINS = {
    "tool_search": Builtin(
        "tsc",
        "arguments",
        "tool_search_output",
        "Finds more tools.",
        _object(["query"], query=_STRING),
    ),
    "local_shell": Builtin(
        "lsh",
        "action",
        "local_shell_call_output",
        "Runs a program on the user's machine. `command` is the program and its arguments.",
        _object(["command"], command=_STRINGS, working_directory=_STRING, timeout_ms=_INTEGER),
    ),
    "shell": Builtin(
        "sh",
        "action",
        "shell_call_output",
        "Runs shell commands on the user's machine, in order.",
        _object(["commands"], commands=_STRINGS, timeout_ms=_INTEGER, max_output_length=_INTEGER),
    ),
    "apply_patch": Builtin(
        "apc",
        "operation",
        "apply_patch_call_output",
        "Creates, updates or deletes one file. `diff` has no file header: each hunk opens with a "
        "line `@@`, and each of its lines with a space, `-` or `+`. A new file has only `+` lines.",
        _object(
            ["type", "path"],
            type=_STRING | {"enum": ["create_file", "update_file", "delete_file"]},
            path=_STRING,
            diff=_STRING,
        ),
    ),
}
CALL_TYPES = {f"{name}_call": name for name in BUILTINS}
OUTPUT_TYPES = {builtin.output_type: name for name, builtin in BUILTINS.items()}


def client_runs(name: str, node: Json) -> bool:
    """Two of them can also be hosted, which a tool and its call item both say."""
    if name == "tool_search":
        return node.get("execution") == "client"
    environment = node.get("environment")
    return not isinstance(environment, dict) or environment.get("type") == "local"


def call_fields(name: str, arguments: Json) -> Json:
    if name == "local_shell":
        arguments = {"env": {}, **arguments, "type": "exec"}
    item = {"type": f"{name}_call", BUILTINS[name].argument_field: arguments}
    return item | {"execution": "client"} if name == "tool_search" else item


def failed_output(name: str, text: str) -> Json:
    """The output item's fields for a call that has no result."""
    outcome = {"type": "exit", "exit_code": 1}
    own: dict[str, Json] = {
        "tool_search": {"execution": "client", "status": "completed", "tools": []},
        "local_shell": {"output": text},
        "shell": {"output": [{"stdout": "", "stderr": text, "outcome": outcome}]},
        "apply_patch": {"status": "failed", "output": text},
    }
    return {"type": BUILTINS[name].output_type, **own[name]}
