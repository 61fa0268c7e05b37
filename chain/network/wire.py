"""What an actor and its learner say over ZeroMQ. Each note is two frames: a head, and a body.

CURVE encrypts the connection, with a key that comes from the secret. The queues are bounded by the notes
themselves: an actor sends only so many rollouts that are not yet TAKEN, and weights go only where WANTED.
"""

import json
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import zmq

from ..errors import ChainError, Malformed
from .compression import Bytes, expand

PROTOCOL = 1
SILENCE_S = 15  # after which a peer whose node or network has gone is given up
Socket = zmq.Socket[bytes]

_HEAD = struct.Struct("<BQQ")


class Kind(IntEnum):
    # The head and the first three keep their form in every protocol, so that a mismatch can be named.
    HELLO = 1  # number: the protocol; body: proof of the secret
    WELCOME = 2  # number: the actor's; body: the terms
    REFUSED = 3  # body: why
    ROLLOUT = 4  # number: the policy's version
    ARRIVED = 5  # the oldest rollout on the way is in the learner's memory
    TAKEN = 6  # `receive` has taken one
    WANTED = 7  # number: the version that the actor has
    WEIGHTS = 8  # number: their version
    GOODBYE = 9
    PROBE = 10  # needs no answer; it cannot be sent to a peer that has gone


class Terms(NamedTuple):
    session: str  # tells this learner from others, and from its replacement
    queue_size: int
    max_message_bytes: int

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def decode(cls, body: bytes) -> Self:
        try:
            terms = json.loads(body)
            return cls(
                bytes.fromhex(terms["session"]).hex(),
                int(terms["queue_size"]),
                int(terms["max_message_bytes"]),
            )
        except (ValueError, TypeError, KeyError):
            raise Malformed("the learner's terms cannot be read") from None


class Note(NamedTuple):
    kind: Kind
    number: int = 0
    size: int = 0  # of the message in the body, once expanded
    body: Bytes = b""

    @classmethod
    def parse(cls, frames: Sequence[zmq.Frame]) -> Self:
        try:
            head, body = frames
            kind, number, size = _HEAD.unpack(head.buffer)
            return cls(Kind(kind), number, size, body.buffer)
        except (ValueError, struct.error):
            raise Malformed("a frame is not one of the chain's") from None

    def message(self, most_bytes: int) -> bytearray:
        if not 0 < len(self.body) <= self.size <= most_bytes:
            raise Malformed(
                f"a frame of {len(self.body):,} bytes claims {self.size:,}, and the limit is {most_bytes:,}"
            )
        return expand(memoryview(self.body), self.size)

    def send(self, socket: Socket, *route: bytes) -> bool:
        """False if the peer has gone."""
        try:
            frames = [*route, _HEAD.pack(self.kind, self.number, self.size), self.body]
            socket.send_multipart(frames, zmq.NOBLOCK, copy=False)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EHOSTUNREACH, zmq.EAGAIN):
                raise
            return False
        return True


def waiting_frames(socket: Socket) -> list[zmq.Frame] | None:
    try:
        return socket.recv_multipart(zmq.NOBLOCK, copy=False)
    except zmq.Again:
        return None


def open_socket(context: zmq.Context[Socket], kind: int, host: str) -> Socket:
    """The kernel watches the connection, so a peer that is busy or paused is not taken for dead."""
    socket = context.socket(kind)
    socket.ipv6, socket.linger, socket.sndhwm, socket.rcvhwm = ":" in host, 0, 0, 0
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 5, 1
    socket.tcp_maxrt = 1000 * SILENCE_S
    return socket


def split_address(address: str) -> tuple[str, int]:
    host, _, port = str(address).strip().removeprefix("tcp://").rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 65536):
        raise ChainError(f"an address is a host and a port, such as learner:7700, not {address!r}")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
