"""A loopback socket that other accounts on the same machine can't use.

A token in the address would do that too, but then no script could open the plain address.
"""

import logging
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from clef.errors import ClefError

log = logging.getLogger(__name__)

LOOPBACK, USUAL_PORT = "127.0.0.1", 8750
_ROOT = 0  # can read the files anyway, and relays the browser of a virtual machine's host
_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_REFUSAL = (
    b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n"
    b"This lab answers only the account that started it, unless it is started with --shared.\n"
)
Address = tuple[str, int]


def listening(port: int | None, shared: bool) -> socket.socket:
    """With no `port`, the usual one or else any that is free."""
    try:
        listener = socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listening(0, shared)
        raise ClefError(
            f"Can't listen on port {port}: {error.strerror}. Try another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    if not shared:
        return _PrivateListener(fileno=listener.detach())
    log.warning("Every account on this machine can open the lab, and read the data in it.")
    return listener


class _PrivateListener(socket.socket):
    def accept(self) -> tuple[socket.socket, Address]:
        connection, peer = super().accept()
        if _is_this_accounts(peer, connection.getsockname()):
            return connection, peer
        with connection, suppress(OSError):
            connection.send(_REFUSAL)
        raise ConnectionAbortedError  # which the event loop passes over


def _is_this_accounts(local: Address, remote: Address) -> bool:
    """Whether the client's socket belongs to the account that runs the lab, or to root."""
    if _SOCKET_TABLES[0].exists():  # the table can skip a row while others come and go
        return any(_owner(local, remote) in (os.geteuid(), _ROOT) for _ in range(3))
    # macOS and Windows let an account list the sockets of its own processes.
    account = psutil.Process().username()
    for process in reversed(list(psutil.process_iter(["username"]))):  # the newest are likeliest
        with suppress(psutil.Error):
            if process.info["username"] == account and any(
                (_plain(held.laddr), _plain(held.raddr)) == (local, remote)
                for held in process.net_connections("tcp")
                if held.raddr
            ):
                return True
    return False


def _plain(address: Address) -> Address:
    return address[0].removeprefix("::ffff:"), address[1]


def _owner(local: Address, remote: Address) -> int | None:
    """The account that holds a socket, by Linux's table of them."""
    ends = _as_listed(local), _as_listed(remote)
    for table in filter(Path.exists, _SOCKET_TABLES):
        with table.open() as rows:
            for row in (row.split() for row in rows if ends[0] in row):
                own, other, account, inode = row[1], row[2], row[7], row[9]
                # A closed socket has no inode, and is listed as root's.
                if (_as_ipv4(own), _as_ipv4(other)) == ends and inode != "0":
                    return int(account)
    return None


def _as_listed(address: Address) -> str:
    return f"{_word(socket.inet_aton(address[0]))}:{address[1]:04X}"


def _as_ipv4(listed: str) -> str:
    """An IPv6 client of an IPv4 server is listed under ::ffff:127.0.0.1."""
    return listed.removeprefix("0" * 16 + _word(b"\0\0\xff\xff"))


def _word(packed: bytes) -> str:
    return f"{int.from_bytes(packed, sys.byteorder):08X}"
