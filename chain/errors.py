class ChainError(Exception):
    """Something cannot be sent, or a peer cannot be joined. The message names the cause."""


class LearnerClosed(ChainError):
    """The learner has finished, so its actors may end too."""


class LearnerLost(ChainError):
    """The learner has died, or cannot be reached. A new `Actor` joins its replacement."""


class Malformed(ChainError):
    """What a peer sent breaks the protocol."""
