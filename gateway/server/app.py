"""The Sanic application: its routes, limits and last-resort errors."""

import asyncio
from typing import Any

from sanic import HTTPResponse, Request, Sanic
from sanic.exceptions import SanicException

from gateway.protocols.codec import Cause, Problem
from gateway.runtime.logs import log
from gateway.server.api import BODY_BYTES_MAX, INTERNAL, STOPPING, Api, dialect
from gateway.server.responder import json_response, refusal
from gateway.server.service import Service

App = Sanic[Any, Any]

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
CAUSES: dict[int, Cause] = {404: "not_found", 405: "not_found", 413: "too_large"}


def create_app(service: Service, api: Api) -> App:
    app = Sanic("tallygate", configure_logging=False, env_prefix=None)
    app.config.update(
        ACCESS_LOG=False,
        AUTO_EXTEND=False,
        MOTD=False,
        # Attempts have their own timeouts, and Sanic's would cut a long answer off.
        RESPONSE_TIMEOUT=7 * 24 * 3600,
        REQUEST_MAX_HEADER_SIZE=16_000,
        # An oversized body is read to its end, up to this, so that its sender can read the 413.
        REQUEST_MAX_SIZE=4 * BODY_BYTES_MAX,
    )

    @app.get("/healthz")
    async def health(request: Request) -> HTTPResponse:
        if service.available:
            return json_response({"status": "ok"})
        return json_response({"status": "database unavailable"}, 503)

    @app.route("/<path:path>", methods=METHODS, stream=True)
    async def model_api(request: Request, path: str) -> HTTPResponse | None:
        return await api.handle(request)

    async def last_resort(request: Request, error: BaseException) -> HTTPResponse:
        problem = INTERNAL
        if isinstance(error, asyncio.CancelledError):
            problem = STOPPING
        elif isinstance(error, SanicException) and error.status_code < 500:
            problem = Problem(CAUSES.get(error.status_code, "bad_request"), str(error))
        else:
            log.error("request crashed", exc_info=error)
        return refusal(dialect(request), problem)

    for kind in (Exception, asyncio.CancelledError):
        app.error_handler.add(kind, last_resort)
    return app
