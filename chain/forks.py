"""A forked child lets go of its parent's connections. Otherwise it would hide the parent's death."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

_T = TypeVar("_T")
_PARENTS: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def in_children(thing: _T, let_go: Callable[[_T], None]) -> _T:
    _PARENTS[thing] = let_go
    return thing


def own(connection: socket.socket) -> socket.socket:
    connection.setblocking(False)
    return in_children(connection, socket.socket.close)


def drop_tcp_sockets(is_ours: Callable[[socket.socket], bool]) -> None:
    """ZeroMQ does not tell which descriptors it has, so they are found by their addresses."""
    default_s = socket.getdefaulttimeout()
    socket.setdefaulttimeout(None)  # or each that is looked at would stop blocking, for the parent too
    with open(os.devnull) as nothing:  # noqa: PTH123
        for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
            with suppress(OSError):
                found = socket.socket(fileno=descriptor)
                try:
                    if found.proto == socket.IPPROTO_TCP and is_ours(found):
                        os.dup2(nothing.fileno(), descriptor, inheritable=False)
                finally:
                    found.detach()
    socket.setdefaulttimeout(default_s)


def _let_go() -> None:
    for thing, let_go in list(_PARENTS.items()):
        let_go(thing)
    _PARENTS.clear()


os.register_at_fork(after_in_child=_let_go)
