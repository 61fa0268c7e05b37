"""The learner's end of the network. Every actor joins here, and those on other nodes stay to send."""

import ipaddress
import logging
import socket
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import zmq

from ..errors import ChainError, Malformed
from ..forks import drop_tcp_sockets, in_children
from ..inbox import Inbox, Tray
from ..layout import unpack
from ..local.feed import Edition
from ..loop import Loop
from ..meter import NETWORK_BYTES, Meter
from ..rollout import Rollout
from ..trust import SECRET_VARIABLE, Key
from .compression import Compressor
from .wire import PROTOCOL, Kind, Note, Terms, join_address, open_socket, split_address, waiting_frames

_log = logging.getLogger("rlsched.chain")
_PRUNE_EVERY_S = _WARN_EVERY_S = 60.0
_CURVE_BYTES = 1024  # that a frame may grow by


class _Peer:
    def __init__(self, tray: Tray) -> None:
        self.tray, self.compressor = tray, Compressor()
        self.queued = 0
        self.has: int | None = None  # its version, while it wants a newer one
        self.is_fetching = False


class Hub:
    def __init__(
        self,
        address: str,
        key: Key,
        terms: Terms,
        loop: Loop,
        inbox: Inbox,
        meter: Meter,
        newest: Callable[[], Edition | None],
    ) -> None:
        self._key, self._terms, self._loop, self._inbox, self._meter = key, terms, loop, inbox, meter
        self._newest, self._numbers = newest, count()
        self._peers: dict[bytes, _Peer] = {}
        self._prune_at_s = self._warn_at_s = 0.0
        self._on_empty: Callable[[], None] | None = None
        host, port = _resolve(address, key)
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        loop.cleanup.callback(context.destroy, 0)
        self._socket = router = open_socket(context, zmq.ROUTER, host)
        router.router_mandatory, router.maxmsgsize = True, terms.max_message_bytes + _CURVE_BYTES
        router.curve_server, (router.curve_publickey, router.curve_secretkey) = True, key.learners_pair()
        self._failures = router.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)
        loop.cleanup.callback(router.disable_monitor)
        try:
            router.bind(f"tcp://{join_address(host, port)}")
        except zmq.ZMQError as error:
            raise ChainError(f"the learner cannot listen at {address}: {error}") from None
        self._port: int | None = split_address(router.getsockopt_string(zmq.LAST_ENDPOINT))[1]
        self.address = join_address(host, self._port)
        loop.watch(router, self._listen)
        loop.watch(self._failures, self._warn)
        in_children(self, Hub._let_go)
        loop.cleanup.callback(setattr, self, "_port", None)

    @property
    def is_sending_weights(self) -> bool:
        """For any thread."""
        return any(peer.is_fetching for peer in list(self._peers.values()))

    def spread(self) -> None:
        for route, peer in list(self._peers.items()):
            self._serve(route, peer)

    def dismiss(self, on_empty: Callable[[], None]) -> None:
        """Each actor answers, since closing sooner could reset a connection before it has heard."""
        self._on_empty = on_empty
        for route in list(self._peers):
            self._tell(route, Note(Kind.GOODBYE))
        if not self._peers:
            on_empty()

    def _listen(self) -> None:
        for _ in range(64):
            if not (frames := waiting_frames(self._socket)):
                return
            route = frames[0].bytes
            try:
                self._hear(route, Note.parse(frames[1:]))
            except Malformed as error:
                peer = self._peers.get(route)
                _log.warning("%s is cut off: %s", f"actor {peer.tray.actor}" if peer else "a peer", error)
                self._tell(route, Note(Kind.REFUSED, body=str(error).encode()))
                self._forget(route)

    def _hear(self, route: bytes, note: Note) -> None:
        if not (peer := self._peers.get(route)):
            if note.kind is Kind.HELLO:  # anything else was on its way when the peer was forgotten
                self._welcome(route, note)
        elif note.kind is Kind.ROLLOUT:
            if peer.queued >= self._terms.queue_size:
                raise Malformed("it sent more rollouts than its queue holds")
            message = note.message(self._terms.max_message_bytes)
            rollout = Rollout(unpack(message), note.number, peer.tray.actor)
            peer.queued += 1
            self._meter.counts[NETWORK_BYTES] += len(note.body)
            self._inbox.deliver(peer.tray, rollout, len(message))
            Note(Kind.ARRIVED).send(self._socket, route)
        elif note.kind is Kind.WANTED:
            peer.has, peer.is_fetching = note.number, False
            peer.compressor.note_arrival()
            self._serve(route, peer)
        elif note.kind is Kind.GOODBYE:
            self._forget(route)
        else:
            raise Malformed(f"an actor may not send {note.kind.name}")

    def _welcome(self, route: bytes, hello: Note) -> None:
        if hello.number != PROTOCOL:
            raise Malformed(f"the actor speaks protocol {hello.number}, and the learner {PROTOCOL}")
        if not self._key.has_signed(bytes(hello.body), b"hello"):
            raise Malformed("the secret is wrong")
        if time.monotonic() > self._prune_at_s:  # ZeroMQ does not say which peers have died
            self._prune_at_s = time.monotonic() + _PRUNE_EVERY_S
            for other in list(self._peers):
                self._tell(other, Note(Kind.PROBE))
        number, on_taken = next(self._numbers), partial(self._loop.call, partial(self._make_room, route))
        self._peers[route] = _Peer(Tray(number, self._meter, on_taken))
        self._tell(route, Note(Kind.WELCOME, number, body=self._terms.encode()))
        if self._on_empty:
            self._tell(route, Note(Kind.GOODBYE))

    def _make_room(self, route: bytes) -> None:
        if peer := self._peers.get(route):
            peer.queued -= 1
            self._tell(route, Note(Kind.TAKEN))

    def _serve(self, route: bytes, peer: _Peer) -> None:
        edition = self._newest()
        if peer.has is not None and edition and edition.version > peer.has and not self._on_empty:
            peer.has, body = None, peer.compressor.body_for(memoryview(edition.segment.map(frozen=True)))
            peer.is_fetching = True
            self._meter.counts[NETWORK_BYTES] += len(body)
            self._tell(route, Note(Kind.WEIGHTS, edition.version, edition.segment.size, body))

    def _tell(self, route: bytes, note: Note) -> None:
        if not note.send(self._socket, route):
            self._forget(route)

    def _forget(self, route: bytes) -> None:
        self._peers.pop(route, None)
        if self._on_empty and not self._peers:
            self._on_empty()

    def _warn(self) -> None:
        if waiting_frames(self._failures) and time.monotonic() > self._warn_at_s:
            self._warn_at_s = time.monotonic() + _WARN_EVERY_S
            _log.warning("a peer was turned away at %s: it has another secret, or is no actor", self.address)

    def _let_go(self) -> None:
        if self._port:
            drop_tcp_sockets(lambda found: found.getsockname()[1] == self._port)


def _resolve(address: str, key: Key) -> tuple[str, int]:
    name, port = split_address(address)
    try:
        found = socket.getaddrinfo("0.0.0.0" if name == "*" else name, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ChainError(f"the learner cannot listen at {address}: {error}") from None
    host = str(min(found)[4][0])  # IPv4 before IPv6
    if not (key.is_secret or ipaddress.ip_address(host).is_loopback):
        raise ChainError(f"other machines can reach {address}, so it needs a secret: set {SECRET_VARIABLE}")
    return host, port
