"""Calls to the API server. The Kubernetes client supplies configuration, credentials and connections.

Answers are read as raw JSON, since the client's models are slow to build and fail on a Binding's answer.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import orjson
import urllib3

from rlsched.profiler.errors import InputError
from rlsched.profiler.files.disk import StrPath, naming_failures
from rlsched.profiler.files.documents import Json

_CONNECT_S = 5.0
_PAGE_SIZE = 500
_CONNECTIONS = 48
_CREDENTIALS_S = 1.0


class ApiError(Exception):
    """`status` is the HTTP status, or None if no answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, configuration: Any) -> None:
        from kubernetes.client.rest import RESTClientObject

        configuration.connection_pool_maxsize = _CONNECTIONS
        self._configuration = configuration
        self._known_credentials: tuple[float, dict[str, str]] = -math.inf, {}
        self._pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
        self.host: str = configuration.host.rstrip("/")

    @classmethod
    def connect(cls, kubeconfig: StrPath | None) -> Self | None:
        """By this kubeconfig; else as kubectl would, or from inside a pod. None if there is no cluster."""
        usual = os.environ.get("KUBECONFIG") or Path("~/.kube/config").expanduser()
        with naming_failures(kubeconfig or usual, "read"):
            if kubeconfig is None and any(Path(part).is_file() for part in str(usual).split(os.pathsep)):
                kubeconfig = usual
            elif kubeconfig is not None and not Path(kubeconfig).is_file():
                raise InputError(f"{kubeconfig}: cannot be read: no such file")
        if kubeconfig is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
            return None

        from kubernetes import client, config  # takes a second, which a cluster from a file need not pay

        configuration = client.Configuration()
        try:
            if kubeconfig is None:
                config.load_incluster_config(client_configuration=configuration)
            else:
                config.load_kube_config(
                    str(kubeconfig), client_configuration=configuration, persist_config=False
                )
            return cls(configuration)
        except Exception as error:  # a malformed file makes the client raise almost anything
            cause = " ".join(str(error).split()) or type(error).__name__
            raise InputError(
                f"{kubeconfig or 'the service account'}: not a usable kubeconfig: {cause}"
            ) from None

    @classmethod
    def require(cls, kubeconfig: StrPath | None, purpose: str) -> Self:
        if (api := cls.connect(kubeconfig)) is None:
            raise InputError(f"no cluster {purpose}: give --kubeconfig FILE")
        return api

    def change(self, collection: str, name: str, changed: Callable[[Json | None], Json]) -> None:
        """Replace an object by a function of it, or make it. It fails if someone else writes meanwhile."""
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
        with self._request(method, path, body, query, timeout_s) as response:
            return _decode(response.read(), self.host)

    def pages(self, path: str, selector: str) -> Iterator[Json]:
        """A list in pages, all from one snapshot."""
        query: dict[str, object] = {"limit": _PAGE_SIZE, "fieldSelector": selector}
        while True:
            page = self.call("GET", path, query=query, timeout_s=30)
            if not isinstance(page.get("metadata"), dict) or "items" not in page:
                raise ApiError(f"{self.host} did not answer {path} with a Kubernetes list")
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def watch(self, path: str, selector: str, version: str, duration_s: int) -> Iterator[Json]:
        """Events until the server ends the watch. A connection silent beyond `duration_s` is dead."""
        query = {
            "watch": "true",
            "fieldSelector": selector,
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": duration_s,
        }
        with self._request("GET", path, None, query, duration_s + _CONNECT_S) as response:
            unfinished = b""
            for chunk in response.stream(None):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield _decode(line, self.host)

    def _credentials(self) -> dict[str, str]:
        """Asking lets the client refresh a token that rotates, but costs a quarter of a call."""
        asked_at, headers = self._known_credentials
        if (now := time.monotonic()) - asked_at > _CREDENTIALS_S:
            settings = self._configuration.auth_settings().values()
            headers = {auth["key"]: auth["value"] for auth in settings if auth["value"]}
            self._known_credentials = now, headers
        return headers

    @contextmanager
    def _request(
        self, method: str, path: str, body: Json | None, query: Mapping[str, object] | None, timeout_s: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        headers = {
            "Accept": "application/json",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "User-Agent": "rlsched",
        }
        headers |= self._credentials()
        try:
            response = self._pool.request(
                method,
                self.host + path + (f"?{urlencode(query)}" if query else ""),
                body=None if body is None else orjson.dumps(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=_CONNECT_S, read=timeout_s),
                retries=False,
                preload_content=False,
            )
            try:
                if response.status >= 300:
                    raise ApiError(_refusal(response, self.host), response.status)
                yield response
            except BaseException:
                response.close()  # half read, it cannot be used again
                raise
            finally:
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error
            raise ApiError(f"cannot reach the API server at {self.host}: {cause}") from None


def _decode(data: bytes, host: str) -> Json:
    try:
        value = orjson.loads(data)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ApiError(f"{host} did not answer as an API server does: {data[:80]!r}")
    return value


def _refusal(response: urllib3.BaseHTTPResponse, host: str) -> str:
    text = response.read(4096)
    try:
        message = orjson.loads(text)["message"]
    except (ValueError, KeyError, TypeError):
        message = text[:200].decode(errors="replace").strip()
    return f"the API server at {host} answered {response.status}: {message}"
