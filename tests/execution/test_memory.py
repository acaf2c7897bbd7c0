import gc

from gateway.protocols.conversation import Message, Tool
from tests.execution.world import World


def test_an_answered_request_is_freed_without_the_collector():
    def kept():
        return sum(type(thing) in (Message, Tool) for thing in gc.get_objects())

    gc.collect()
    before = kept()
    gc.disable()
    try:
        result = World().once(tools=[{"type": "function", "function": {"name": "run"}}])
        assert (result.text, kept()) == ("From a.", before)
    finally:
        gc.enable()
