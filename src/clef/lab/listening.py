"""A loopback socket that other accounts on the same machine can't use.

A token in the address would do that too, but then no script could open the plain address.
"""

import logging
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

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
    if not shared and _owner(listener.getsockname(), ("0.0.0.0", 0)) is not None:
        return _PrivateListener(fileno=listener.detach())
    log.warning("Every account on this machine can open the lab, and read the data in it.")
    return listener


class _PrivateListener(socket.socket):
    def accept(self) -> tuple[socket.socket, Address]:
        connection, peer = super().accept()
        ends = peer, connection.getsockname()
        # The table can skip a row while others come and go.
        if any(_owner(*ends) in (os.geteuid(), _ROOT) for _ in range(3)):
            return connection, peer
        with connection, suppress(OSError):
            connection.send(_REFUSAL)
        raise ConnectionAbortedError  # which the event loop passes over


def _owner(local: Address, remote: Address) -> int | None:
    """The account that holds a socket, by Linux's table of them. Other systems have none."""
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
