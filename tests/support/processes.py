"""Start rlsched and toy jobs as users do, and look at what they leave behind."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parents[2]
RLSCHED = str(Path(sys.executable).with_name("rlsched"))
STEPS = r"step=(\d+)"


def toy(*args):
    return [sys.executable, str(Path(__file__).with_name("toy_job.py")), *map(str, args)]


def sb3(*args):
    return [sys.executable, str(ROOT / "examples" / "train.py"), *map(str, args)]


def rlsched(*args, program=RLSCHED, **options):
    done = subprocess.run([program, *map(str, args)], capture_output=True, text=True, check=False, **options)
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done


def tagged(tag):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(tag) in process.cmdline() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def eventually(condition, timeout_s=30, interval_s=0.05):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(interval_s)
    return result


_given_ports = set()
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORT_CLASSES = 3  # Each process of a test run has ports of its own. The kernel prefers odd ones.


def free_port():
    """Return a port that no earlier call returned. The kernel offers one again until a server binds it."""
    with ExitStack() as listeners:
        while True:
            port = listeners.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            if port not in _given_ports and port % _PORT_CLASSES == _WORKER % _PORT_CLASSES:
                _given_ports.add(port)
                return port


@contextmanager
def running(command, log=None, **options):
    with open(log or "/dev/null", "ab") as output:  # noqa: PTH123
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def serving(*args, port=None, log=None, program=RLSCHED, **options):
    port = port or free_port()
    with (
        running([program, "serve", "--port", port, *args], log, **options) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client,
    ):

        def ready():
            assert process.poll() is None, "the service ended"
            with suppress(httpx.TransportError):
                return client.get("/readyz").status_code == 200

        eventually(ready, 60)
        client.process = process
        yield client


@contextmanager
def frozen(process):
    """Its connections stay open, and it sends nothing."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def self_signed(folder):
    """A certificate for loopback, and its key."""
    certificate = folder / "tls.crt"
    key = folder / "tls.key"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-days", "1"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(request, check=True, capture_output=True)
    return certificate, key


def metric(client, name):
    lines = client.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"rlsched_{name} "))


def q_job(*args):
    return [sys.executable, str(Path(__file__).with_name("q_job.py")), *map(str, args)]


def corpus_job(script, *args):
    """One of the real jobs that the shipped corpus was measured on. Each prints `steps=N`."""
    return [sys.executable, str(ROOT / "benchmarks" / "corpus" / f"{script}_job.py"), *map(str, args)]


BUSY = [sys.executable, "-c", "while True: pass"]
# Other projects' files, which this repository does not hold.
SAMPLES = Path(os.environ.get("RLSCHED_SAMPLES", ROOT.parent / "shared" / "data"))
