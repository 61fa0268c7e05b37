"""An actor's first contact with its learner, which may not have started yet."""

import socket
import time
from contextlib import suppress
from typing import NamedTuple

import zmq

from ..deadline import Deadline
from ..errors import ChainError
from ..trust import SECRET_VARIABLE, Key
from .wire import PROTOCOL, Kind, Note, Socket, Terms, join_address, open_socket, split_address

_CONNECT_S, _LONGEST_PAUSE_S, _MOST_REBUFFS = 5.0, 1.0, 3


class Joined(NamedTuple):
    socket: Socket
    breaks: Socket  # has a message once the connection has ended
    number: int
    terms: Terms
    learner: tuple[str, int]


def join(context: zmq.Context[Socket], address: str, key: Key, timeout_s: float | None) -> Joined:
    name, port = split_address(address)
    deadline, pause_s, rebuffs = Deadline(timeout_s, f"no learner answered at {address}"), 0.02, 0
    while True:
        try:
            # ZeroMQ would try just one of a name's addresses, and not say why it failed.
            with socket.create_connection((name, port), max(0.1, min(_CONNECT_S, deadline.left_s))) as probe:
                host = probe.getpeername()[0]
                # A proxy accepts, and then hangs up, until the learner has started. A paused one is silent.
                with suppress(TimeoutError):
                    if not probe.recv(1):
                        raise ConnectionError("it hung up at once")
        except UnicodeError:
            raise ChainError(f"{name!r} is not a host's name") from None
        except OSError as error:
            rebuffs, cause = 0, error.strerror or str(error)
        else:
            if joined := _greet(context, host, port, key, deadline):
                return joined
            rebuffs, cause = rebuffs + 1, "it ended the handshake"
        if rebuffs == _MOST_REBUFFS:
            hint = "the secret is wrong" if key.is_secret else f"it needs a secret, in {SECRET_VARIABLE}"
            raise ChainError(f"{address} turned this actor away: {hint}, or it is no learner")
        try:
            deadline.check()
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {cause}") from None
        time.sleep(min(pause_s, deadline.left_s))
        pause_s = min(_LONGEST_PAUSE_S, 1.5 * pause_s)


def _greet(context: zmq.Context[Socket], host: str, port: int, key: Key, deadline: Deadline) -> Joined | None:
    """None if the other end hangs up."""
    dealer = open_socket(context, zmq.DEALER, host)
    dealer.reconnect_ivl = -1  # that would lose rollouts in silence
    dealer.handshake_ivl = 0  # a paused learner is waited for
    dealer.curve_serverkey = key.learners_pair()[0]
    dealer.curve_publickey, dealer.curve_secretkey = zmq.curve_keypair()
    breaks = dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED)
    joined = None
    try:
        dealer.connect(f"tcp://{join_address(host, port)}")
        Note(Kind.HELLO, PROTOCOL, body=key.sign(b"hello")).send(dealer)
        poller = zmq.Poller()
        for each in (dealer, breaks):
            poller.register(each, zmq.POLLIN)
        while not (ready := dict(poller.poll(int(1000 * max(1, deadline.left_s))))):
            deadline.check()
        if dealer in ready:
            answer = Note.parse(dealer.recv_multipart(copy=False))
            if answer.kind is not Kind.WELCOME:
                raise refusal(answer)
            joined = Joined(dealer, breaks, answer.number, Terms.decode(bytes(answer.body)), (host, port))
        return joined
    finally:
        if not joined:
            dealer.disable_monitor()
            dealer.close()
            breaks.close(0)


def refusal(note: Note) -> ChainError:
    why = bytes(note.body).decode(errors="replace") if note.kind is Kind.REFUSED else note.kind.name
    return ChainError(f"the learner cut this actor off: {why}")
