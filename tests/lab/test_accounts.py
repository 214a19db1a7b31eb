import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import uvicorn

from clef.lab import listening
from clef.lab.server import serve

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="changes account as Linux does")
NOBODY = 65534


@pytest.fixture
def start_lab(monkeypatch):
    started, servers, startup = threading.Event(), [], uvicorn.Server.startup

    async def announced(server, sockets):
        await startup(server, sockets)
        servers.append((server, sockets[0].getsockname()[1], threading.current_thread()))
        started.set()

    def start(**options):
        threading.Thread(target=serve, args=([], 0), kwargs=options, daemon=True).start()
        assert started.wait(60)
        return servers[0][1]

    monkeypatch.setattr(uvicorn.Server, "startup", announced)
    yield start
    for server, _, thread in servers:
        server.should_exit = True
        thread.join()


@pytest.fixture
def stranger(monkeypatch):
    """A socket of another account: really so for root, and otherwise as the lab sees it."""
    if os.geteuid():
        monkeypatch.setattr(listening.os, "geteuid", lambda: NOBODY)
        return socket.socket()
    with acting_as(NOBODY):
        return socket.socket()


@contextmanager
def acting_as(account):
    os.seteuid(account)
    try:
        yield
    finally:
        os.seteuid(0)


def status(client, port, host="127.0.0.1"):
    with client:
        client.connect((host, port))
        client.sendall(b"GET /api/sources HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        return int(client.recv(12).split()[1])


def test_the_plain_address_opens_for_the_account_that_started_the_lab(start_lab):
    assert status(socket.socket(), start_lab()) == 200


@pytest.mark.skipif(not listening._SOCKET_TABLES[1].exists(), reason="no IPv6")
def test_a_client_with_an_ipv6_socket_is_recognised(start_lab):
    assert status(socket.socket(socket.AF_INET6), start_lab(), "::ffff:127.0.0.1") == 200


def test_another_account_is_refused(start_lab, stranger):
    assert status(stranger, start_lab()) == 403


def test_a_shared_lab_answers_another_account_and_says_so(start_lab, stranger, caplog):
    assert status(stranger, start_lab(shared=True)) == 200
    assert "Every account" in caplog.text


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="only root can change account")
def test_a_system_with_no_table_of_sockets_still_tells_accounts_apart(
    start_lab, monkeypatch, tmp_path
):
    monkeypatch.setattr(listening, "_SOCKET_TABLES", (tmp_path / "absent",))
    port = start_lab()
    ask = (
        f"exec 3<>/dev/tcp/127.0.0.1/{port}; "
        r"printf 'GET /api/sources HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n' >&3; head -c 12 <&3"
    )
    answers = [
        subprocess.check_output(["bash", "-c", ask], user=who, cwd="/") for who in (0, NOBODY)
    ]
    assert answers == [b"HTTP/1.1 200", b"HTTP/1.1 403"]
