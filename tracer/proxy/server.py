"""Serving a handler on loopback."""

import asyncio
import socket
import sys
import threading
from typing import Self

from tracer.errors import TracerError
from tracer.proxy.access import local_only
from tracer.proxy.downstream import Downstream
from tracer.proxy.http import Handler
from tracer.proxy.mounts import Mounts

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop


class Server:
    """Serves from a thread of its own while the `with` block lasts. Port 0 takes a free one."""

    def __init__(self, handler: Handler, port: int = 0, mounts: Mounts | None = None) -> None:
        """`mounts` are those that the handler forwards to, if it does."""
        try:
            self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        except (OSError, OverflowError) as error:
            raise TracerError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from error
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._handler, self._mounts = local_only(handler), mounts
        if mounts is not None:
            try:
                mounts.refuse_loop(self.port)
            except TracerError:
                self._socket.close()
                raise
        self.loop = new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="tracer-proxy", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _run(self) -> None:
        self.loop.run_until_complete(self._serve())
        self.loop.close()

    async def _serve(self) -> None:
        connections: set[Downstream] = set()
        server = await self.loop.create_server(
            lambda: Downstream(self._handler, connections), sock=self._socket, backlog=1024
        )
        await self._stop.wait()
        server.close()
        for connection in list(connections):
            connection.transport.abort()
        if self._mounts is not None:
            self._mounts.close()
        # Each aborted connection cancels its request, which is then recorded as far as it came.
        await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}), return_exceptions=True)
        await asyncio.sleep(0)
