"""Reaching a host as the SDKs would: with their trust store, and through the HTTP proxy that the environment names."""

import asyncio
import contextlib
import os
import ssl
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from ipaddress import ip_address, ip_network
from typing import Self, TypeVar, cast
from urllib.parse import unquote, urlsplit

from tracer.errors import TracerError
from tracer.proxy.access import is_loopback

P = TypeVar("P", bound=asyncio.Protocol)

_LONGEST_PROXY_ANSWER = 65536


@dataclass(frozen=True)
class Address:
    secure: bool
    host: str
    port: int
    authority: str
    path: str
    query: str = field(repr=False)
    login: bytes | None = field(repr=False)

    @classmethod
    def of(cls, url: str, what: str) -> Self:
        """Errors say `what` it is and do not quote the URL, which can hold a credential."""
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise TracerError(f"{what} is not a valid URL.") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise TracerError(f"{what} must be a URL that starts with http:// or https://.")
        secure, login = parts.scheme == "https", f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        return cls(
            secure,
            parts.hostname,
            port or (443 if secure else 80),
            parts.netloc.rpartition("@")[2],
            parts.path.rstrip("/"),
            parts.query,
            None if parts.username is None else b"Basic " + b64encode(login.encode()),
        )

    def __str__(self) -> str:
        """Without the parts of a URL that can hold a credential."""
        return f"{'https' if self.secure else 'http'}://{self.authority}"


def proxy_for(target: Address) -> Address | None:
    """Raises `TracerError` for a kind of proxy that we cannot speak to, such as SOCKS."""
    if is_loopback(target.host):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    kind = next((each for each in ("https" if target.secure else "http", "all") if proxies.get(each)), None)
    if kind is None or proxy_bypass(f"{target.host}:{target.port}") or _in_networks(target.host, proxies.get("no", "")):
        return None
    return Address.of(proxies[kind] if "://" in proxies[kind] else f"http://{proxies[kind]}", f"{kind.upper()}_PROXY")


def _in_networks(host: str, networks: str) -> bool:
    for network in networks.split(","):
        with contextlib.suppress(ValueError):
            if ip_address(host) in ip_network(network.strip(), strict=False):
                return True
    return False


@cache
def _tls() -> ssl.SSLContext:
    import httpx2

    context = httpx2.create_ssl_context()
    # A company's own authority, as it is given to Claude Code and other JavaScript agents. They too ignore a bad file.
    if extra := os.environ.get("NODE_EXTRA_CA_CERTS"):
        with contextlib.suppress(OSError):
            context.load_verify_locations(extra)
    return context


async def dial(protocol: Callable[[], P], target: Address, proxy: Address | None) -> P:
    """Through a proxy, HTTPS gets a tunnel, and plain HTTP a connection to the proxy itself. Raises `OSError`."""
    loop, first = asyncio.get_running_loop(), proxy or target
    tls = _tls() if first.secure else None
    if proxy is None or not target.secure:
        return (await loop.create_connection(protocol, first.host, first.port, ssl=tls))[1]
    transport, tunnel = await loop.create_connection(_Tunnel, first.host, first.port, ssl=tls)
    try:
        where = f"[{target.host}]:{target.port}" if ":" in target.host else f"{target.host}:{target.port}"
        login = b"" if proxy.login is None else b"Proxy-Authorization: %s\r\n" % proxy.login
        transport.write(f"CONNECT {where} HTTP/1.1\r\nHost: {where}\r\n".encode() + login + b"\r\n")
        status = (await tunnel.answer).partition(b" ")[2][:3].decode("latin-1")
        if not status.startswith("2"):
            raise ConnectionError(f"the proxy answered CONNECT with {status or 'nothing'}")
        made = protocol()
        secured = await loop.start_tls(transport, made, _tls(), server_hostname=target.host)
    except BaseException:
        transport.abort()
        raise
    made.connection_made(cast(asyncio.Transport, secured))
    return made


class _Tunnel(asyncio.Protocol):
    def __init__(self) -> None:
        self.answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._head = b""

    def data_received(self, data: bytes) -> None:
        self._head += data
        if b"\r\n\r\n" in self._head or len(self._head) > _LONGEST_PROXY_ANSWER:
            self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.answer.done():
            self.answer.set_result(self._head)
