"""The busiest routes, called directly. FastAPI's routing would cost more than their own work.

They stay registered with FastAPI, which describes them and answers their other methods.
"""

from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from invase_service.errors import InvalidInput
from invase_service.server.problems import render, route_path
from invase_service.server.protocols import native, open_inference

_ROUTES = [
    route
    for router in (native.router, open_inference.router)
    for route in router.routes
    if isinstance(route, APIRoute) and route.methods == {"POST"}
]


class Shortcut:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in _ROUTES if scope.get("method") == "POST" else ():
            if match := route.path_regex.fullmatch(route_path(scope)):
                scope["route"] = route
                try:
                    response = await route.endpoint(Request(scope), **match.groupdict())
                except InvalidInput as error:
                    response = render(scope, error)
                await response(scope, receive, send)
                return
        await self.app(scope, receive, send)
