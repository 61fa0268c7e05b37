"""Serve the learner's end of the network. Every actor joins here, and those on other nodes also send here."""

import ipaddress
import logging
import socket
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import zmq

from ..auth import SECRET_VARIABLE, SharedKey
from ..errors import ChainError, Malformed
from ..forks import call_after_fork, drop_tcp_sockets
from ..inbox import Inbox, RemoteQueue, RemoteRollout
from ..layout import unpack
from ..local.weights import SharedWeights
from ..loop import EventLoop
from ..meter import NETWORK_BYTES, Meter
from ..rollout import Rollout
from .compression import Compressor
from .wire import PROTOCOL, Address, Packet, PacketType, SessionConfig, open_socket, receive_frames

_log = logging.getLogger("rlsched.chain")
_PROBE_EVERY_S = 60.0
_WARN_EVERY_S = 60.0
_CURVE_OVERHEAD_BYTES = 1024  # encryption may add this much to a frame
_MAX_PACKETS_AT_ONCE = 64  # after which the loop's other handlers get a turn


class _Peer:
    """A _Peer is what the hub knows about one connected actor."""

    def __init__(self, queue: RemoteQueue) -> None:
        self.queue = queue
        self.compressor = Compressor()
        self.queued = 0  # rollouts that have arrived, and are not yet taken
        self.wants_newer_than: int | None = None  # None while it has no request for weights outstanding
        self.has_weights_in_flight = False


class Hub:
    """A Hub admits actors on a ROUTER socket, delivers their rollouts to the inbox, and sends them weights.

    It runs on the event loop. A route is ZeroMQ's id for one actor's connection.
    """

    def __init__(
        self,
        address: str,
        key: SharedKey,
        config: SessionConfig,
        loop: EventLoop,
        inbox: Inbox,
        meter: Meter,
        get_newest: Callable[[], SharedWeights | None],
    ) -> None:
        self._key = key
        self._config = config
        self._loop = loop
        self._inbox = inbox
        self._meter = meter
        self._get_newest = get_newest
        self._actor_numbers = count()
        self._peers: dict[bytes, _Peer] = {}  # by route
        self._next_probe_s = 0.0
        self._next_warning_s = 0.0
        self._on_all_left: Callable[[], None] | None = None  # set once the learner is closing

        local = _resolve(address, key)
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        loop.cleanup.callback(context.destroy, 0)
        router = open_socket(context, zmq.ROUTER, local.host)
        router.router_mandatory = True  # so that sending to a peer that has gone fails
        router.maxmsgsize = config.max_message_bytes + _CURVE_OVERHEAD_BYTES
        curve_keys = key.learner_curve_keys()
        router.curve_server = True
        router.curve_publickey = curve_keys.public
        router.curve_secretkey = curve_keys.private
        self._socket = router
        self._failed_handshakes = router.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)
        loop.cleanup.callback(router.disable_monitor)
        try:
            router.bind(f"tcp://{local}")
        except zmq.ZMQError as error:
            raise ChainError(f"the learner cannot listen at {address}: {error}") from None
        port = Address.parse(router.getsockopt_string(zmq.LAST_ENDPOINT)).port
        self._port: int | None = port  # None once closed, since the port may then be another socket's
        self.address = str(Address(local.host, port))
        loop.add_reader(router, self._read_packets)
        loop.add_reader(self._failed_handshakes, self._warn_of_failed_handshake)
        call_after_fork(self, Hub._drop_sockets_in_child)
        loop.cleanup.callback(setattr, self, "_port", None)

    @property
    def is_sending_weights(self) -> bool:
        """Say whether weights are on their way to some actor. Any thread may ask."""
        return any(peer.has_weights_in_flight for peer in list(self._peers.values()))

    def broadcast(self) -> None:
        """Send the newest weights to every actor that is waiting for them."""
        for route, peer in list(self._peers.items()):
            self._send_weights(route, peer)

    def say_goodbye(self, on_all_left: Callable[[], None]) -> None:
        """Tell every actor that the learner is closing, and call `on_all_left` once all have answered.

        Closing the socket sooner could reset a connection before its actor has read the news.
        """
        self._on_all_left = on_all_left
        for route in list(self._peers):
            self._send(route, Packet(PacketType.GOODBYE))
        if not self._peers:
            on_all_left()

    def _read_packets(self) -> None:
        for _ in range(_MAX_PACKETS_AT_ONCE):
            frames = receive_frames(self._socket)
            if not frames:
                return
            route = frames[0].bytes
            try:
                self._handle(route, Packet.parse(frames[1:]))
            except Malformed as error:
                peer = self._peers.get(route)
                _log.warning("%s is cut off: %s", f"actor {peer.queue.actor}" if peer else "a peer", error)
                self._send(route, Packet(PacketType.REFUSED, body=str(error).encode()))
                self._remove_peer(route)

    def _handle(self, route: bytes, packet: Packet) -> None:
        peer = self._peers.get(route)
        if peer is None:
            if packet.type is PacketType.HELLO:  # anything else was on its way when the peer was removed
                self._add_peer(route, packet)
        elif packet.type is PacketType.ROLLOUT:
            self._accept_rollout(route, peer, packet)
        elif packet.type is PacketType.WANTED:
            peer.wants_newer_than = packet.number
            peer.has_weights_in_flight = False
            peer.compressor.record_arrival()
            self._send_weights(route, peer)
        elif packet.type is PacketType.GOODBYE:
            self._remove_peer(route)
        else:
            raise Malformed(f"an actor may not send {packet.type.name}")

    def _add_peer(self, route: bytes, hello: Packet) -> None:
        if hello.number != PROTOCOL:
            raise Malformed(f"the actor speaks protocol {hello.number}, and the learner {PROTOCOL}")
        if not self._key.verify(bytes(hello.body), b"hello"):
            raise Malformed("the secret is wrong")
        self._remove_dead_peers()
        number = next(self._actor_numbers)
        on_taken = partial(self._loop.call_soon, partial(self._report_taken, route))
        self._peers[route] = _Peer(RemoteQueue(number, self._meter, on_taken))
        self._send(route, Packet(PacketType.WELCOME, number, body=self._config.encode()))
        if self._on_all_left:
            self._send(route, Packet(PacketType.GOODBYE))

    def _remove_dead_peers(self) -> None:
        """Probe every peer now and then. ZeroMQ does not say which have died, but sending to one fails."""
        if time.monotonic() > self._next_probe_s:
            self._next_probe_s = time.monotonic() + _PROBE_EVERY_S
            for route in list(self._peers):
                self._send(route, Packet(PacketType.PROBE))

    def _accept_rollout(self, route: bytes, peer: _Peer, packet: Packet) -> None:
        if peer.queued >= self._config.queue_size:
            raise Malformed("it sent more rollouts than its queue holds")
        message = packet.message(self._config.max_message_bytes)
        rollout = Rollout(unpack(message), packet.number, peer.queue.actor)
        peer.queued += 1
        self._meter.counts[NETWORK_BYTES] += len(packet.body)
        self._inbox.deliver(peer.queue, RemoteRollout(rollout, len(message)))
        Packet(PacketType.ARRIVED).send(self._socket, route)

    def _report_taken(self, route: bytes) -> None:
        if peer := self._peers.get(route):
            peer.queued -= 1
            self._send(route, Packet(PacketType.TAKEN))

    def _send_weights(self, route: bytes, peer: _Peer) -> None:
        """Send the newest weights if this peer is waiting for them, unless the learner is closing."""
        newest = self._get_newest()
        if newest is None or peer.wants_newer_than is None or self._on_all_left:
            return
        if newest.version <= peer.wants_newer_than:
            return
        body = peer.compressor.encode(memoryview(newest.segment.map(frozen=True)))
        peer.wants_newer_than = None
        peer.has_weights_in_flight = True
        self._meter.counts[NETWORK_BYTES] += len(body)
        self._send(route, Packet(PacketType.WEIGHTS, newest.version, newest.segment.size, body))

    def _send(self, route: bytes, packet: Packet) -> None:
        """Send a packet, or remove the peer if it has gone."""
        if not packet.send(self._socket, route):
            self._remove_peer(route)

    def _remove_peer(self, route: bytes) -> None:
        self._peers.pop(route, None)
        if self._on_all_left and not self._peers:
            self._on_all_left()

    def _warn_of_failed_handshake(self) -> None:
        if receive_frames(self._failed_handshakes) and time.monotonic() > self._next_warning_s:
            self._next_warning_s = time.monotonic() + _WARN_EVERY_S
            _log.warning("a peer was turned away at %s: it has another secret, or is no actor", self.address)

    def _drop_sockets_in_child(self) -> None:
        if self._port:
            drop_tcp_sockets(lambda tcp: tcp.getsockname()[1] == self._port)


def _resolve(address: str, key: SharedKey) -> Address:
    """Return the IP address and port to bind. Without a secret, only loopback is allowed."""
    name, port = Address.parse(address)
    try:
        candidates = socket.getaddrinfo("0.0.0.0" if name == "*" else name, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ChainError(f"the learner cannot listen at {address}: {error}") from None
    *_, socket_address = min(candidates)  # IPv4 sorts before IPv6
    host = str(socket_address[0])
    if not (key.is_given or ipaddress.ip_address(host).is_loopback):
        raise ChainError(f"other machines can reach {address}, so it needs a secret: set {SECRET_VARIABLE}")
    return Address(host, port)
