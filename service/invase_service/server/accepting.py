"""An event loop that accepts every waiting connection at once.

uvloop accepts one for each turn of the loop. Under load a turn is long, so a health check could
wait for minutes behind other new connections. asyncio's own loop accepts them all, but is slower.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import uvloop

# As many as a worker may take past its limit on connections, before it closes others.
ACCEPTS_PER_TURN = 512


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
                # The usual error is that none is left.
                with suppress(OSError), socket.socket(fileno=socket.dup(listening.fileno())) as own:
                    own.setblocking(False)
                    for _ in range(ACCEPTS_PER_TURN):
                        task = self.create_task(open_connection(own.accept()[0]))
                        opening.add(task)
                        task.add_done_callback(opening.discard)

        def accepted_one() -> asyncio.Protocol:
            self.call_soon(accept_the_rest)
            return protocol_factory()

        server = cast(
            asyncio.Server, await super().create_server(accepted_one, *arguments, **options)
        )
        return server
