"""In front of every route: authentication, error responses, request ids, logs and metrics."""

import hashlib
import hmac
import os
import re
import time
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from invase_service.errors import InvalidInput
from invase_service.runtime.cancellation import Stopped
from invase_service.server.error_responses import HttpError, render, route_path
from invase_service.server.observability.logs import describe_error, log, write_line
from invase_service.server.registry import NotAvailable
from invase_service.server.service import Service

PROBES = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}
# These reveal no model. Anything that is not listed needs the key.
OPEN_PAGES = {"/", "/docs", "/openapi.json"}
OPEN_FOLDERS = ("/static/", "/docs-assets/")
# No response is sent. The status is for the log and the metrics, and is the one that nginx uses.
CLIENT_CLOSED = 499
_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")


class Gateway:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app, self.monitor, self.settings = app, service.monitor, service.settings
        key = self.settings.api_key
        self.key_digest = _digest(key.get_secret_value().strip().encode()) if key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start, status = time.perf_counter(), 0
        path, headers = route_path(scope), dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = os.urandom(8).hex().encode()
        logged: dict[str, Any] = {"request_id": request_id.decode()}
        scope["logged"] = logged

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
                if "digest" in logged:
                    message["headers"].append((b"x-model-digest", logged["digest"].encode()))
            await send(message)

        try:
            self._check_key(path, headers)
            await self.app(scope, receive, send_with_id)
        except Stopped:
            status = CLIENT_CLOSED
        except (HttpError, InvalidInput, NotAvailable) as error:
            await render(scope, error)(scope, receive, send_with_id)
        except Exception as error:
            log("error", "request_failed", **logged, **describe_error(error))
            if not status:
                failure = HttpError(500, "The service failed. Its log has this X-Request-ID.")
                await render(scope, failure)(scope, receive, send_with_id)
        seconds = time.perf_counter() - start
        route = getattr(scope.get("route"), "path", "other")
        self.monitor.request(route, status, seconds)
        if path not in PROBES or status != 200:
            fields = {"method": scope["method"], "route": route, "status": status}
            # Not through `logging`, with which a one-row request takes 1.1 times the CPU time.
            # It was measured as fast_path.py describes.
            write_line("info", "request", **logged, **fields, ms=round(seconds * 1000, 2))

    def _check_key(self, path: str, headers: dict[bytes, bytes]) -> None:
        if (
            not self.key_digest
            or path in PROBES
            or path in OPEN_PAGES
            or path.startswith(OPEN_FOLDERS)
        ):
            return
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(
            _digest(key.strip()), self.key_digest
        ):
            raise HttpError(401, "Send the service's key as 'Authorization: Bearer <key>'.")


def _digest(key: bytes) -> bytes:
    # Digests have one length, so comparing them does not reveal the key's.
    return hashlib.sha256(key).digest()
