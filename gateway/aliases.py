"""Other spellings of a route or a `provider/model`, for pickers that show only Claude's names."""

import contextlib

from gateway.config.resolved import Config

PREFIX = "anthropic/"
ROUTES = "tallygate/"  # in place of a provider
OPAQUE = "claude-tallygate-"


def prefixed(config: Config, name: str) -> str:
    return PREFIX + (ROUTES if name in config.settings.routes else "") + name


def opaque(name: str) -> str:
    return OPAQUE + name.encode().hex()


def unaliased(config: Config, name: str) -> str:
    if name.startswith(OPAQUE):
        with contextlib.suppress(ValueError):
            return bytes.fromhex(name.removeprefix(OPAQUE)).decode()
    if name.startswith(PREFIX):
        rest = name.removeprefix(PREFIX)
        if rest.startswith(ROUTES) and rest.removeprefix(ROUTES) in config.settings.routes:
            return rest.removeprefix(ROUTES)
        # None of Anthropic's own models has a slash in its name.
        if "/" in rest and rest.partition("/")[0] in config.providers:
            return rest
    return name
