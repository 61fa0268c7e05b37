"""Start the service, and run it until a signal ends it."""

import gc
import ipaddress
import logging
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI

from rlsched.common.errors import InputError
from rlsched.common.files.documents import read_documents
from rlsched.common.kube.client import KubeClient
from rlsched.common.kube.watch import Watcher
from rlsched.predictor.model import Model, ModelPredictor
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.profiler.system.machine import allow_many_open_files

from ..core.handlers import ObservationLogHandler
from ..core.scheduler import Scheduler
from ..dry_run import load_cluster
from ..placement.settings import Settings
from .access import Access
from .accuracy import AccuracyRecorder
from .backend import Backend, KubeBackend, MemoryBackend
from .lease import Lease
from .metrics import Metrics
from .routes import create_app
from .shadow import Shadow
from .timers import start_controllers, start_timers
from .webhook import create_webhook_app

# This is longer than Go keeps an idle connection. Otherwise kube-scheduler could reuse one as we close it.
_KEEP_ALIVE_S = 120
_TLS_FILES = ("tls.crt", "tls.key")  # as a Secret of the type kubernetes.io/tls names them
_log = logging.getLogger(__name__)


class Listeners(NamedTuple):
    """Listeners says where the service listens, and how its main port is protected."""

    host: str
    port: int
    extender_port: int | None  # a second port, on loopback, for kube-scheduler's calls
    token_file: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    webhook_port: int | None = None  # a third, for the API server's admission calls
    webhook_tls: Path | None = None  # the folder with its tls.crt and tls.key


class _Endpoint(NamedTuple):
    """An _Endpoint is an HTTP server and the socket on which it accepts connections."""

    server: uvicorn.Server
    listener: socket.socket


def serve(
    listeners: Listeners,
    cluster: Sequence[Path] | None,
    kubeconfig: Path | None,
    *,
    model: Path | None,
    settings: Path | None,
    lease: str | None,
    shadow: bool,
) -> None:
    """Run the service until SIGINT or SIGTERM, on a cluster from files or on a live one.

    Bad options raise InputError before any request is served.
    """
    if cluster and kubeconfig:
        raise InputError("give either a cluster file or a kubeconfig, not both")
    if shadow and (lease or listeners.extender_port is not None):
        raise InputError("--shadow serves no kube-scheduler, so it takes no --lease or --extender-port")
    Access(token_file=listeners.token_file).token()  # reports a bad token file now, not at the first call
    if (listeners.webhook_port is None) != (listeners.webhook_tls is None):
        raise InputError("give both --webhook-port and --webhook-tls")
    if shadow and listeners.webhook_tls:
        raise InputError("--shadow changes no pod, so it takes no --webhook-port")
    webhook_pair = [listeners.webhook_tls / name for name in _TLS_FILES] if listeners.webhook_tls else []
    _check_tls(listeners.tls_cert, listeners.tls_key)
    _check_tls(*webhook_pair)
    leader_lease = Lease(lease) if lease else None
    scheduler = Scheduler(_load_predictor(model), Settings.read(settings))
    scheduler.preemptor.own_namespace = lease.partition("/")[0] if lease else None
    stop = threading.Event()
    api = None if cluster else KubeClient.connect(kubeconfig)
    if api is None and (shadow or lease):
        flag = "--shadow" if shadow else "--lease"
        raise InputError(f"{flag} needs a live cluster: give --kubeconfig FILE")

    with ExitStack() as stack:
        stack.callback(stop.set)
        backend: Backend = MemoryBackend()
        if cluster:
            load_cluster(scheduler, read_documents(cluster))
        elif api:
            backend = KubeBackend(api, scheduler, leader_lease)
        else:
            _log.warning("no cluster file or kubeconfig: serving a cluster with no nodes")
        metrics = Metrics(scheduler, backend)
        if shadow:
            scheduler.updates.on_bound_by_other = Shadow(scheduler.events, metrics)
        scheduler.snapshot()  # computes every node's totals now, so that the first filter need not

        main_socket = stack.enter_context(_listen(listeners.host, listeners.port))
        on_loopback = ipaddress.ip_address(main_socket.getsockname()[0]).is_loopback
        access = Access(on_loopback, listeners.token_file)
        # The verbs take no token, so they are served on loopback only.
        verbs_on_main = on_loopback and listeners.extender_port is None and not shadow
        _warn_of_exposure(listeners, access, shadow)
        main_app = create_app(scheduler, backend, metrics, verbs=verbs_on_main, rest=access)
        endpoints = [_Endpoint(_create_server(main_app, listeners.tls_cert, listeners.tls_key), main_socket)]
        if listeners.extender_port is not None:
            extender_socket = stack.enter_context(_listen("127.0.0.1", listeners.extender_port))
            extender_app = create_app(scheduler, backend, metrics, verbs=True, rest=None)
            endpoints.append(_Endpoint(_create_server(extender_app), extender_socket))
        if listeners.webhook_port is not None:
            webhook_socket = stack.enter_context(_listen(listeners.host, listeners.webhook_port))
            webhook_server = _create_server(create_webhook_app(scheduler, metrics), *webhook_pair)
            endpoints.append(_Endpoint(webhook_server, webhook_socket))

        _tune_interpreter()
        allow_many_open_files()  # Each bind that waits holds a connection.
        if api and isinstance(backend, KubeBackend):
            backend.start(stop)
            start_controllers(scheduler, api, backend, metrics, stop, shadow=shadow)
            # This watch is not one of the backend's, since placement must not stop when it is stale.
            accuracy = AccuracyRecorder(scheduler, metrics.prediction_error)
            observations = Watcher(api, ObservationLogHandler(scheduler, accuracy.record))
            threading.Thread(target=observations.run, args=(stop,), daemon=True).start()
        start_timers(scheduler, backend, stop, only_events=shadow)
        _serve_until_signal(endpoints)


def _load_predictor(path: Path | None) -> FallbackPredictor:
    """Load the model, or fall back on fair sharing, which is better than placing no pods at all."""
    try:
        return FallbackPredictor(ModelPredictor(Model.load(path)))
    except Exception as error:
        _log.error("the model cannot be loaded, so fair sharing stands in: %s", error)
        return FallbackPredictor(str(error))


def _check_tls(certificate: Path | None = None, key: Path | None = None) -> None:
    if (certificate is None) != (key is None):
        raise InputError("give both --tls-cert and --tls-key")
    if certificate is None:
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(f"{certificate} and {key}: not a certificate and its key in PEM: {error}") from None


def _warn_of_exposure(listeners: Listeners, access: Access, shadow: bool) -> None:
    if access.on_loopback:
        return
    if listeners.extender_port is None and not shadow:
        _log.warning("away from loopback the extender's verbs are not served: --extender-port serves them")
    if listeners.token_file is None:
        _log.warning("away from loopback REST is off: --token-file turns it on")
    elif listeners.tls_cert is None:
        _log.warning("without --tls-cert, REST's token crosses the network in the clear")


def _tune_interpreter() -> None:
    """Keep the garbage collector and other threads from delaying filter calls."""
    # A full collection would walk every pod of the cluster, in the middle of some filter call.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)  # most of a request's objects are then gone before a collection sees them
    # Filter releases the GIL in many NumPy calls, and by default could wait 5 ms to get it back after each.
    sys.setswitchinterval(0.0005)


def _create_server(app: FastAPI, certificate: Path | None = None, key: Path | None = None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=10,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    return uvicorn.Server(config)


def _serve_until_signal(endpoints: list[_Endpoint]) -> None:
    """Run the servers until a signal arrives or one of them stops.

    Each has its own thread, so that probes are answered while a large gang is being planned.
    """

    def stop_all(*_: object) -> None:
        for endpoint in endpoints:
            endpoint.server.should_exit = True

    def run(endpoint: _Endpoint) -> None:
        try:
            endpoint.server.run([endpoint.listener])
        finally:
            stop_all()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop_all)
    threads = [threading.Thread(target=run, args=(endpoint,)) for endpoint in endpoints]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _listen(host: str, port: int) -> socket.socket:
    """Return a listening socket, and log its address. Raise InputError if it cannot be opened."""
    try:
        listener = socket.create_server(
            (host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            dualstack_ipv6=host == "::",
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot listen on {host} port {port}: {cause}") from None
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port = listener.getsockname()[:2]
    _log.info("listening on %s:%d", f"[{address}]" if ":" in address else address, port)
    return listener
