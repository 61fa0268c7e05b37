"""The shared secret, and the keys that come from it."""

import hashlib
import hmac
import os

import zmq
from zmq.utils import z85

from .errors import ChainError

SECRET_VARIABLE = "RLSCHED_CHAIN_SECRET"
_LEAST_LENGTH = 16


class Key:
    def __init__(self, secret: str | bytes | None) -> None:
        given = os.environ.get(SECRET_VARIABLE) if secret is None else secret
        if not isinstance(given, str | bytes | None):
            raise ChainError(f"the secret must be a string or bytes, not {type(given).__name__}")
        text = os.fsencode(given or "").strip()  # a secret from a file often ends in a newline
        if given is not None and len(text) < _LEAST_LENGTH:
            raise ChainError(
                f"{SECRET_VARIABLE if secret is None else 'the secret'} must have at least {_LEAST_LENGTH}"
                " characters; `openssl rand -hex 32` makes one"
            )
        self.is_secret = given is not None
        self._key = hashlib.pbkdf2_hmac("sha256", text, b"rlsched.chain", 50_000 if text else 1)

    def sign(self, *parts: bytes) -> bytes:
        return hmac.digest(self._key, b"".join(hashlib.sha256(part).digest() for part in parts), "sha256")

    def has_signed(self, signature: bytes, *parts: bytes) -> bool:
        return hmac.compare_digest(signature, self.sign(*parts))

    def learners_pair(self) -> tuple[bytes, bytes]:
        """For CURVE: public, then private. Only those who know the secret know either."""
        private = z85.encode(self.sign(b"curve"))
        return zmq.curve_public(private), private
