"""Derive keys from the secret that a learner and its actors share."""

import hashlib
import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85

from .errors import ChainError

SECRET_VARIABLE = "RLSCHED_CHAIN_SECRET"
_MIN_SECRET_LENGTH = 16
# Unlike a home folder, this can be written in nearly any container, and no variable moves it.
OWN_PASSWORD_FOLDER = Path("/tmp")


class CurveKeys(NamedTuple):
    """CurveKeys is a key pair for ZeroMQ's CURVE encryption, in Z85."""

    public: bytes
    private: bytes


class SharedKey:
    """A SharedKey signs and verifies with a key made from `secret`, or else from RLSCHED_CHAIN_SECRET.

    With neither, it is one that only this user can read on this machine, and `is_given` is false.
    """

    def __init__(self, secret: str | bytes | None) -> None:
        source = "the secret"
        if secret is None:
            source = SECRET_VARIABLE
            secret = os.environ.get(SECRET_VARIABLE)
        if not isinstance(secret, str | bytes | None):
            raise ChainError(f"the secret must be a string or bytes, not {type(secret).__name__}")
        self.is_given = secret is not None
        if secret is None:
            password = _users_own_password()
            iterations = 1  # a random password gains nothing from a slow hash
        else:
            password = os.fsencode(secret).strip()  # a secret from a file often ends in a newline
            iterations = 50_000
            if len(password) < _MIN_SECRET_LENGTH:
                raise ChainError(
                    f"{source} must have at least {_MIN_SECRET_LENGTH} characters;"
                    " `openssl rand -hex 32` makes one"
                )
        self._key = hashlib.pbkdf2_hmac("sha256", password, b"rlsched.chain", iterations)

    def sign(self, *parts: bytes) -> bytes:
        """Return an HMAC of the parts. Each is hashed first, so that their boundaries are signed too."""
        return hmac.digest(self._key, b"".join(hashlib.sha256(part).digest() for part in parts), "sha256")

    def verify(self, signature: bytes, *parts: bytes) -> bool:
        """Say whether the signature was made from these parts with this key."""
        return hmac.compare_digest(signature, self.sign(*parts))

    def learner_curve_keys(self) -> CurveKeys:
        """Return the learner's key pair. Only those who know the secret know even the public key."""
        private = z85.encode(self.sign(b"curve"))
        return CurveKeys(zmq.curve_public(private), private)


def _users_own_password() -> bytes:
    """Return the random password that this user's processes share, and make it if there is none yet."""
    path = OWN_PASSWORD_FOLDER / f".rlsched-chain-{os.geteuid()}"
    remedy = f"set {SECRET_VARIABLE}"
    try:
        if not os.path.lexists(path):
            _create_whole(path, secrets.token_bytes(32))
        status = path.lstat()  # A link counts as open to all.
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise ChainError(f"{path} should hold a key that only you can read: delete it, or {remedy}")
        return path.read_bytes()
    except OSError as error:
        raise ChainError(f"a key cannot be kept in {path} ({error.strerror}): {remedy}") from None


def _create_whole(path: Path, data: bytes) -> None:
    """Create a private file, unless another process does so first. Nobody ever sees it half written."""
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
        draft.write(data)
        path.hardlink_to(draft.name)
