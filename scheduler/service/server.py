"""Start the service, and run it until a signal ends it."""

import ipaddress
import logging
import signal
import socket
from contextlib import ExitStack
from pathlib import Path

import uvicorn

from rlsched.predictor.model import Estimator, Model
from rlsched.profiler.errors import InputError
from rlsched.profiler.files import read_documents

from ..dry_run import load_cluster
from ..kube.api import Api
from ..ledger import Ledger
from .backend import Backend, KubeBackend, MemoryBackend
from .routes import create_app

# Longer than Go keeps an idle connection, or kube-scheduler would now and then reuse one as we close it.
_KEEP_ALIVE_S = 120
_log = logging.getLogger(__name__)


def serve(cluster: Path | None, kubeconfig: Path | None, host: str, port: int, model: Model | None) -> None:
    if cluster and kubeconfig:
        raise InputError("give either a cluster file or a kubeconfig, not both")
    ledger = Ledger(Estimator(model))
    with ExitStack() as stack:
        backend: Backend = MemoryBackend()
        if cluster:
            load_cluster(ledger, read_documents([cluster]))
        elif api := Api.connect(kubeconfig):
            backend = live = KubeBackend(api, ledger)
            live.start()
            stack.callback(live.stop)
        else:
            _log.warning("no cluster file or kubeconfig: serving a cluster with no nodes")
        config = uvicorn.Config(
            create_app(ledger, backend, model),
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=10,
        )
        server = uvicorn.Server(config)
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again once it has stopped
            signal.signal(number, server.handle_exit)
        server.run([stack.enter_context(_listen(host, port))])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port}: {error.strerror or error}") from None
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(address).is_loopback:
        _log.warning("there is no authentication: anyone who can reach %s can bind pods", address)
    _log.info("listening on http://%s:%d", f"[{address}]" if ":" in address else address, port)
    return listener
