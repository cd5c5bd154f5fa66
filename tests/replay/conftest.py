import socket

import pytest


@pytest.fixture
def no_sockets(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("a replay tried to use the network")

    for name in ("connect", "connect_ex", "bind"):
        monkeypatch.setattr(socket.socket, name, refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")


@pytest.fixture
def pytester(pytester, monkeypatch):
    """An inner run of the snapshot plugin would delete the outer run's folder."""
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:textual-snapshot -p no:asyncio -p no:hypothesispytest")
    return pytester
