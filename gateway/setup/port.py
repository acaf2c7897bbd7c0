"""Who has a port."""

import errno
import secrets
import socket
from typing import Literal

import httpx

from gateway.config.agent_tokens import CHALLENGE, PROOF, proof
from gateway.config.home import Home

HEALTH_WAIT_S = 2


def is_free(host: str, port: int) -> bool:
    """Raises OSError or UnicodeError where nobody could listen there."""
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    with socket.socket(family, kind) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
    return True


async def holder(
    home: Home, host: str, port: int, *, running: bool
) -> Literal["ours", "other_gateway", "stranger"]:
    """Sends no token. Only 127.0.0.1 gets a proof, so elsewhere `running` must do."""
    challenge, host = secrets.token_hex(16), "127.0.0.1" if host == "0.0.0.0" else host
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=HEALTH_WAIT_S) as client:
            url = httpx.URL(scheme="http", host=host, port=port, path="/healthz")
            reply = await client.get(url, headers={CHALLENGE: challenge})
    except httpx.HTTPError:
        return "stranger"
    if given := reply.headers.get(PROOF):
        return "ours" if given == proof(home.owner_token(), port, challenge) else "other_gateway"
    return "ours" if running and reply.is_success and host != "127.0.0.1" else "stranger"
