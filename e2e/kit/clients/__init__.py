"""The client's side of each protocol, through its vendor's SDK with retries off."""

from functools import partial
from importlib import import_module


def load(protocol):
    """The SDKs take seconds to import, which xdist's controller need not spend."""
    return getattr(import_module(f"{__name__}.{protocol}"), f"{protocol.capitalize()}Conversation")


def _begin(protocol, *arguments, **options):
    return load(protocol)(*arguments, **options)


CONVERSATIONS = {
    protocol: partial(_begin, protocol) for protocol in ("anthropic", "chat", "responses", "gemini")
}
