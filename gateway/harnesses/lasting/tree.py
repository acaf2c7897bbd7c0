"""Settings as plain data, whatever file they came from."""

import copy
from typing import Any

from gateway.harnesses.declaration import Item

Address = tuple[str | Item, ...]  # as declared
Position = tuple[str | int, ...]  # in one document; one past a list's end appends

ABSENT: Any = object()


def spell(address: Address) -> str:
    steps = (f"[{s.key}={s.value}]" if isinstance(s, Item) else f".{s}" for s in address)
    return "".join(steps).removeprefix(".")


def holds(node: Any, step: str | Item) -> bool:
    """Whether `node` is the kind of container that `step` leads into."""
    return isinstance(node, list if isinstance(step, Item) else dict)


def follow(data: Any, address: Address) -> tuple[Position, Any]:
    """As much of the address as exists, and what is there."""
    position: Position = ()
    for step in address:
        if not holds(data, step):
            break
        found: list[Any]
        if isinstance(step, Item):
            rows = enumerate(data)
            found = [n for n, r in rows if isinstance(r, dict) and r.get(step.key) == step.value]
        else:
            found = [step] if step in data else []
        if not found:
            break
        position, data = (*position, found[-1]), data[found[-1]]
    return position, data


def value_at(data: Any, address: Address) -> Any:
    position, value = follow(data, address)
    return value if len(position) == len(address) else ABSENT


def nested(address: Address, value: Any) -> Any:
    """The smallest document that has `value` at `address`."""
    for step in reversed(address):
        value = [{step.key: step.value, **value}] if isinstance(step, Item) else {step: value}
    return value


def changed(data: Any, position: Position, value: Any) -> Any:
    """A copy with `value` at `position`. `ABSENT` removes what is there."""
    if not position:
        return value
    step, data = position[0], copy.copy(data)
    if len(position) > 1:
        data[step] = changed(data[step], position[1:], value)
    elif value is ABSENT:
        del data[step]
    elif isinstance(data, list) and step == len(data):
        data.append(value)
    else:
        data[step] = value
    return data
