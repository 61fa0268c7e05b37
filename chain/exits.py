"""Close an end when its process exits, so that what it has sent still arrives."""

import atexit
from collections.abc import Callable
from multiprocessing.util import Finalize

# pyzmq frees the buffers of unsent messages in an exit hook that this import registers. Hooks run in
# reverse, so ours must be registered later.
import zmq.utils.garbage  # noqa: F401


def at_exit(close: Callable[[], None]) -> Callable[[], None]:
    """Returns what cancels it. Children that `multiprocessing` forks run only its own hooks."""
    finalizer = Finalize(None, close, exitpriority=0)
    atexit.register(close)

    def cancel() -> None:
        finalizer.cancel()
        atexit.unregister(close)

    return cancel
