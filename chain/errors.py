"""The failures that callers meet."""

import operator


class ChainError(Exception):
    """Something cannot be sent, or a peer cannot be joined. The message names the cause."""


class LearnerClosed(ChainError):
    """The learner has finished, so its actors may end too."""


class LearnerLost(ChainError):
    """The learner has died, or cannot be reached. A new `Actor` joins its replacement."""


class Malformed(ChainError):
    """What a peer sent breaks the protocol."""


def whole(name: str, value: int, least: int, most: int = 1 << 62) -> int:
    """An argument, checked."""
    try:
        if least <= (number := operator.index(value)) <= most:
            return number
    except TypeError:
        pass
    upwards = f"to {most:,}" if most < 1 << 62 else "up"
    raise ChainError(f"{name} must be a whole number from {least:,} {upwards}, not {value!r}")
