"""Serving a handler, on loopback unless there is a token."""

import asyncio
import re
import socket
import sys
import threading
from typing import Self

from tracer.errors import TracerError
from tracer.proxy.access import TOKEN_PATH, is_loopback
from tracer.proxy.downstream import Downstream
from tracer.proxy.http import Handler
from tracer.proxy.mounts import Mounts

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop


class Server:
    """Serves from a thread of its own while the `with` block lasts. Port 0 takes a free one."""

    def __init__(
        self,
        handler: Handler,
        port: int = 0,
        mounts: Mounts | None = None,
        *,
        host: str = "127.0.0.1",
        token: str | None = None,
    ) -> None:
        """`mounts` are those that the handler forwards to, if it does. Clients can connect at once, and will wait."""
        if token is None and not is_loopback(host, or_any=False):
            raise TracerError(f"--host {host} opens the proxy to other machines, so it needs --token or TRACER_TOKEN.")
        if token is not None and not re.fullmatch(r"[A-Za-z0-9._~-]{8,}", token):
            raise TracerError("A token is 8 or more letters, digits or ._~- characters. Try `openssl rand -hex 16`.")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=1024)
        except (OSError, OverflowError) as error:
            raise TracerError(f"Cannot listen on {host}, port {port}: {error}. Choose another with --port.") from error
        self.port: int = self._socket.getsockname()[1]
        near = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.origin = f"http://[{near}]:{self.port}" if ":" in near else f"http://{near}:{self.port}"
        self.url = self.origin if token is None else self.origin + TOKEN_PATH + token
        self.handler = handler
        """It can be replaced until the `with` block begins."""
        self._mounts, self._token = mounts, token
        if mounts is not None:
            try:
                mounts.refuse_loop(host, self.port)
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
            lambda: Downstream(self.handler, self._token, connections), sock=self._socket, backlog=1024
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
