"""Make requests to the API server.

Responses are read as raw JSON, since the official client's models are slow to build, and fail on the response
to a Binding.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlencode

import orjson
import urllib3

from ..errors import InputError
from ..files.disk import StrPath
from ..files.documents import Json
from .connection import Connection
from .kubeconfig import default_kubeconfigs

_CONNECT_TIMEOUT_S = 5.0
_PAGE_SIZE = 500
_RECONNECT_INTERVAL_S = 10.0  # the credentials are read again at most this often


class ApiError(Exception):
    """An ApiError is a failed request. `status` is the HTTP status, or None if no usable answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class KubeClient:
    """A KubeClient makes JSON requests to one API server, from any thread. Failures raise ApiError.

    `namespace` is the default one: that of the kubeconfig's context, or of the pod that this runs in.
    """

    def __init__(self, kubeconfigs: Sequence[Path]) -> None:
        self._kubeconfigs = kubeconfigs
        self._connection = Connection(kubeconfigs)
        self._reconnected_at = -math.inf
        self._lock = threading.Lock()
        self.host = self._connection.host
        self.namespace = self._connection.namespace

    @classmethod
    def connect(cls, kubeconfig: StrPath | None) -> Self | None:
        """Return a client, or None if no cluster is configured.

        Without `kubeconfig`, it uses the files that kubectl would, or else the pod's service account.
        """
        paths = default_kubeconfigs() if kubeconfig is None else [Path(kubeconfig)]
        return cls(paths) if paths or "KUBERNETES_SERVICE_HOST" in os.environ else None

    @classmethod
    def require(cls, kubeconfig: StrPath | None, purpose: str) -> Self:
        """Return a client as `connect` does, or raise InputError. `purpose` follows "no cluster" there."""
        api = cls.connect(kubeconfig)
        if api is None:
            raise InputError(f"no cluster {purpose}: give --kubeconfig FILE")
        return api

    def change(self, collection: str, name: str, changed: Callable[[Json | None], Json]) -> None:
        """Replace an object with `changed(object)`, or create `changed(None)` if there is none.

        It fails if someone else writes the object in between.
        """
        path = f"{collection}/{quote(name, safe='')}"
        try:
            earlier = self.call("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            self.call("POST", collection, changed(None))
        else:
            self.call("PUT", path, changed(earlier))

    def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, object] | None = None,
        timeout_s: float = 8.0,
    ) -> Json:
        """Make one request and return its response. The body of a PATCH is a JSON merge patch."""
        with self._request(method, path, body, query, timeout_s) as response:
            return _decode(response.read(), self.host)

    def read(self, path: str, query: Mapping[str, object], timeout_s: float = 60.0) -> bytes:
        """Return a response that is not JSON, such as a pod's log."""
        with self._request("GET", path, None, query, timeout_s) as response:
            return response.read()

    def items(self, path: str, selector: str = "", labels: str = "") -> Iterator[Json]:
        """Yield the objects of a list, as `pages` finds them."""
        for page in self.pages(path, selector, labels):
            yield from page["items"] or ()

    def pages(self, path: str, selector: str, labels: str = "") -> Iterator[Json]:
        """Yield the pages of a list, all from one snapshot. `selector` is a field selector."""
        query: dict[str, object] = {"limit": _PAGE_SIZE, "fieldSelector": selector, "labelSelector": labels}
        while True:
            page = self.call("GET", path, query=query, timeout_s=30)
            if not isinstance(page.get("metadata"), dict) or "items" not in page:
                raise ApiError(f"{self.host} did not answer {path} with a Kubernetes list")
            yield page
            token = page["metadata"].get("continue")
            if not token:
                return
            query["continue"] = token

    def watch(
        self, path: str, selector: str, version: str, duration_s: int, labels: str = ""
    ) -> Iterator[Json]:
        """Yield the events after resource version `version`, until the server ends the watch.

        A connection that stays silent for longer than `duration_s` is taken to be dead.
        """
        query = {
            "watch": "true",
            "fieldSelector": selector,
            "labelSelector": labels,
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": duration_s,
        }
        with self._request("GET", path, None, query, duration_s + _CONNECT_TIMEOUT_S) as response:
            unfinished = b""
            for chunk in response.stream(None):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield _decode(line, self.host)

    def _reconnect(self, refused: Connection) -> bool:
        """Read the credentials again, and return whether a newer connection than `refused` is now in use.

        A certificate, or a token with no stated expiry, may have been replaced on disk.
        """
        with self._lock, suppress(InputError):
            is_due = time.monotonic() - self._reconnected_at > _RECONNECT_INTERVAL_S
            if self._connection is refused and is_due:
                self._reconnected_at = time.monotonic()
                fresh = Connection(self._kubeconfigs)
                # The files may name another cluster by now, and callers have cached this one.
                if fresh.host == self.host:
                    self._connection = fresh
        return self._connection is not refused

    def _send(
        self, method: str, target: str, body: Json | None, timeout_s: float
    ) -> urllib3.BaseHTTPResponse:
        """Send a request, and again after a 429 if time allows, or after a 401 if there are new credentials.

        A request that got either status had no effect, so any method is safe to repeat.
        """
        give_up_at = time.monotonic() + timeout_s
        while True:
            connection = self._connection
            try:
                response = connection.pool.request(
                    method,
                    self.host + target,
                    body=None if body is None else orjson.dumps(body),
                    headers=_headers(connection, method),
                    timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT_S, read=timeout_s),
                    retries=False,
                    preload_content=False,
                )
            except urllib3.exceptions.SSLError:
                self._reconnect(connection)  # for the next call
                raise
            if response.status == 429:
                pause_s = _retry_after_s(response)
                if time.monotonic() + pause_s >= give_up_at:
                    return response
                response.drain_conn()
                time.sleep(pause_s)
            elif response.status == 401 and self._reconnect(connection):
                response.drain_conn()
            else:
                return response

    @contextmanager
    def _request(
        self, method: str, path: str, body: Json | None, query: Mapping[str, object] | None, timeout_s: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Give a successful response whose body is still unread, and release its connection afterwards."""
        target = f"{path}?{urlencode(query)}" if query else path
        try:
            response = self._send(method, target, body, timeout_s)
            try:
                if response.status >= 300:
                    raise ApiError(_error_message(response, self.host), response.status)
                yield response
            except BaseException:
                response.close()  # a connection with a half-read response cannot be reused
                raise
            finally:
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error
            raise ApiError(f"cannot reach the API server at {self.host}: {cause}") from None


def _headers(connection: Connection, method: str) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict(connection.auth_headers())
    headers["Accept"] = "application/json"
    headers["User-Agent"] = "rlsched"
    headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
    return headers


def _retry_after_s(response: urllib3.BaseHTTPResponse) -> int:
    """Return the pause that a 429 asks for, which is taken to be at least a second."""
    header = response.headers.get("Retry-After", "")
    return max(1, int(header)) if header.isdecimal() else 1


def _decode(data: bytes, host: str) -> Json:
    try:
        value = orjson.loads(data)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ApiError(f"{host} did not answer as an API server does: {data[:80]!r}")
    return value


def _error_message(response: urllib3.BaseHTTPResponse, host: str) -> str:
    text = response.read(4096)
    try:
        message = orjson.loads(text)["message"]
    except (ValueError, KeyError, TypeError):
        message = text[:200].decode(errors="replace").strip()
    return f"the API server at {host} answered {response.status}: {message}"
