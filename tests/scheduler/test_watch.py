"""A watch that hangs, which a real API server cannot be made to do."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kubernetes.client import Configuration

from rlsched.predictor.fallback import Guarded
from rlsched.predictor.model import Estimator
from rlsched.scheduler.booking.ledger import Ledger
from rlsched.scheduler.intake import Nodes
from rlsched.scheduler.kube import api
from rlsched.scheduler.kube.watch import Watcher
from tests.support.objects import node
from tests.support.processes import eventually


def test_a_silent_watch_is_opened_again_and_the_cache_is_stale_until_it_speaks(monkeypatch):
    monkeypatch.setattr(api, "_CONNECT_S", 0.5)
    speaking, stop = threading.Event(), threading.Event()
    added = node("new")
    added["metadata"]["resourceVersion"] = "2"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            if "watch=true" not in self.path:
                items = [node("sound"), node("broken", cpu="many")]
                self.wfile.write(json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}).encode())
            elif speaking.is_set():
                self.wfile.write(json.dumps({"type": "ADDED", "object": added}).encode() + b"\n")
            else:
                stop.wait(30)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ledger = Ledger(Guarded(Estimator()))
        watcher = Watcher(
            api.Api(Configuration(f"http://127.0.0.1:{server.server_port}")), Nodes(ledger), watch_s=1
        )
        try:
            assert not watcher.fresh
            watcher.list()
            assert watcher.fresh
            threading.Thread(target=watcher.run, args=(stop,), daemon=True).start()
            eventually(lambda: not watcher.fresh, 10)
            speaking.set()
            eventually(lambda: watcher.fresh, 15)
            assert set(ledger.snapshot().nodes) == {"sound", "new"}
        finally:
            stop.set()
            server.shutdown()
