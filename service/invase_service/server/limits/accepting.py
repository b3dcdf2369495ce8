"""An event loop that accepts every waiting connection at once.

uvloop accepts one connection per loop iteration. Under load an iteration is long, so a health check
waits many seconds behind other new connections. asyncio's own loop accepts more, but is too slow.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import uvloop

# This also bounds how far a worker can exceed its connection limit before it closes others.
ACCEPTS_PER_ITERATION = 512


class AcceptingLoop(uvloop.Loop):
    async def create_server(  # type: ignore[override]
        self, protocol_factory: Callable[[], asyncio.Protocol], *arguments: Any, **options: Any
    ) -> asyncio.AbstractServer:
        # The loop does not keep its tasks alive.
        opening: set[asyncio.Task[None]] = set()

        async def open_connection(accepted: socket.socket) -> None:
            with suppress(OSError):
                await self.connect_accepted_socket(protocol_factory, accepted)

        def accept_the_rest() -> None:
            for listening in server.sockets:
                # The usual error means that no connection is waiting.
                with (
                    suppress(OSError),
                    socket.socket(fileno=socket.dup(listening.fileno())) as copy,
                ):
                    copy.setblocking(False)
                    for _ in range(ACCEPTS_PER_ITERATION):
                        task = self.create_task(open_connection(copy.accept()[0]))
                        opening.add(task)
                        task.add_done_callback(opening.discard)

        def accepted_one() -> asyncio.Protocol:
            self.call_soon(accept_the_rest)
            return protocol_factory()

        server = cast(
            asyncio.Server, await super().create_server(accepted_one, *arguments, **options)
        )
        return server
