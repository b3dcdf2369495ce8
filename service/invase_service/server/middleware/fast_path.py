"""Calls the busiest routes directly, bypassing FastAPI's router.

A one-row `/explain` takes 1.8 times the CPU time through FastAPI's router, and 1.2 times as a plain
Starlette route that comes first in it. That is `time.process_time` over 1,920 in-process ASGI
calls of each kind, interleaved, 16 at a time, with the demo model.

The routes stay registered with FastAPI, which describes them and handles their other methods.
"""

from collections.abc import Iterable

from fastapi import APIRouter
from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from invase_service.server.error_responses import route_path


class FastPath:
    """Takes the POST routes of `routers`. Each gets only the request and its path's parameters."""

    def __init__(self, app: ASGIApp, routers: Iterable[APIRouter]) -> None:
        self.app = app
        self.routes = [
            route
            for router in routers
            for route in router.routes
            if isinstance(route, APIRoute) and route.methods == {"POST"}
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in self.routes if scope.get("method") == "POST" else ():
            if match := route.path_regex.fullmatch(route_path(scope)):
                scope["route"] = route
                response = await route.endpoint(Request(scope), **match.groupdict())
                await response(scope, receive, send)
                return
        await self.app(scope, receive, send)
