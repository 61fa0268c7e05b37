"""Connect an actor to its learner, which may not have started yet."""

import socket
import time
from contextlib import suppress
from typing import NamedTuple

import zmq

from ..auth import SECRET_VARIABLE, SharedKey
from ..deadline import Deadline
from ..errors import ChainError
from .wire import PROTOCOL, Address, Packet, PacketType, SessionConfig, Socket, open_socket

_CONNECT_TIMEOUT_S = 5.0
_FIRST_BACKOFF_S = 0.02
_MAX_BACKOFF_S = 1.0
_MAX_FAILED_HANDSHAKES = 3  # in a row, after which the secret is taken to be wrong


class LearnerConnection(NamedTuple):
    """A LearnerConnection is an actor's socket to its learner, with what the learner said on admitting it."""

    socket: Socket
    monitor: Socket  # becomes readable once the connection has ended
    actor_number: int
    config: SessionConfig
    learner_address: Address


def connect_to_learner(
    context: zmq.Context[Socket], address: str, key: SharedKey, timeout_s: float | None
) -> LearnerConnection:
    """Retry until the learner admits this actor.

    Raise TimeoutError if no learner answers in time, and ChainError if one refuses.
    """
    target = Address.parse(address)
    deadline = Deadline(timeout_s, f"no learner answered at {address}")
    backoff_s = _FIRST_BACKOFF_S
    failed_handshakes = 0
    while True:
        try:
            reachable = _probe(target, deadline)
        except UnicodeError:
            raise ChainError(f"{target.host!r} is not a host's name") from None
        except OSError as error:
            failed_handshakes = 0
            cause = error.strerror or str(error)
        else:
            if connection := _handshake(context, reachable, key, deadline):
                return connection
            failed_handshakes += 1
            cause = "it ended the handshake"
        if failed_handshakes == _MAX_FAILED_HANDSHAKES:
            hint = "the secret is wrong" if key.is_given else f"it needs a secret, in {SECRET_VARIABLE}"
            raise ChainError(f"{address} turned this actor away: {hint}, or it is no learner")
        try:
            deadline.check()
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {cause}") from None
        time.sleep(min(backoff_s, deadline.left_s))
        backoff_s = min(_MAX_BACKOFF_S, 1.5 * backoff_s)


def refusal_error(packet: Packet) -> ChainError:
    """Return the error for a REFUSED packet, or for any other that the actor did not expect."""
    if packet.type is PacketType.REFUSED:
        cause = bytes(packet.body).decode(errors="replace")
    else:
        cause = packet.type.name
    return ChainError(f"the learner cut this actor off: {cause}")


def _probe(target: Address, deadline: Deadline) -> Address:
    """Return the IP address at which the target accepts a plain TCP connection, or raise OSError.

    ZeroMQ would try just one of a name's addresses, and would not say why it failed.
    """
    timeout_s = max(0.1, min(_CONNECT_TIMEOUT_S, deadline.left_s))
    with socket.create_connection(target, timeout_s) as probe:
        host = probe.getpeername()[0]
        # Until the learner has started, a proxy accepts and then hangs up. A paused learner is only silent.
        with suppress(TimeoutError):
            if not probe.recv(1):
                raise ConnectionError("it hung up at once")
    return Address(host, target.port)


def _handshake(
    context: zmq.Context[Socket], address: Address, key: SharedKey, deadline: Deadline
) -> LearnerConnection | None:
    """Send HELLO and wait for WELCOME. Return None if the other end hangs up."""
    dealer = open_socket(context, zmq.DEALER, address.host)
    dealer.reconnect_ivl = -1  # reconnecting would lose rollouts in silence
    dealer.handshake_ivl = 0  # there is no limit, so that a paused learner is waited for
    dealer.curve_serverkey = key.learner_curve_keys().public
    dealer.curve_publickey, dealer.curve_secretkey = zmq.curve_keypair()
    monitor = dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED)
    connection = None
    try:
        dealer.connect(f"tcp://{address}")
        Packet(PacketType.HELLO, PROTOCOL, body=key.sign(b"hello")).send(dealer)
        poller = zmq.Poller()
        poller.register(dealer, zmq.POLLIN)
        poller.register(monitor, zmq.POLLIN)
        while not (events := poller.poll(int(1000 * max(1, deadline.left_s)))):
            deadline.check()
        if dealer in dict(events):
            reply = Packet.parse(dealer.recv_multipart(copy=False))
            if reply.type is not PacketType.WELCOME:
                raise refusal_error(reply)
            config = SessionConfig.decode(bytes(reply.body))
            connection = LearnerConnection(dealer, monitor, reply.number, config, address)
        return connection
    finally:
        if connection is None:
            dealer.disable_monitor()
            dealer.close()
            monitor.close(0)
