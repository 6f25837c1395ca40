"""JSON in and out of one API server, with deadlines, size limits and errors that are safe to show.

It uses the Kubernetes client's transport and credentials but not its models, whose `repr` and
validation errors print Secrets.
"""

import contextlib
import datetime as dt
import http
import json
import urllib.parse
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping

import aiohttp
from kubernetes.aio.client import configuration as kube_configuration
from kubernetes.aio.client import rest

from activities.kube import clock
from tokenkeeper.documents import Json
from tokenkeeper.reasons import KnownError, Reason

Configuration = kube_configuration.Configuration

FIELD_MANAGER = "tokenkeeper"
MAX_RESPONSE_BYTES = 64 * 1024 * 1024
_PAGE = 500
_MAX_PAGES = 1000
_VERBS = {"GET": "read", "POST": "create", "PATCH": "patch", "DELETE": "delete"}


class ApiError(KnownError):
    """The server's own message is left out, because a webhook may quote what it was sent."""

    def __init__(self, status: int, reason: Reason, message: str, remedy: str) -> None:
        super().__init__(reason, message, remedy)
        self.status = status

    @property
    def stale(self) -> bool:
        """The object is not as we last saw it."""
        return self.status in (http.HTTPStatus.NOT_FOUND, http.HTTPStatus.CONFLICT)


def path(prefix: str, namespace: str | None, plural: str, name: str | None = None) -> str:
    """Names come from tenants' objects, so they are quoted."""
    parts = [*(("namespaces", namespace) if namespace else ()), plural, *filter(None, [name])]
    quoted = (urllib.parse.quote(part, safe="") for part in parts)
    return "/".join((prefix, *(part if part.strip(".") else "-" for part in quoted)))


class Api:
    def __init__(
        self, configuration: Configuration, *, name: str, timeout: dt.timedelta, down: Reason
    ) -> None:
        configuration.proxy = configuration.proxy or _proxy_from_environment(configuration.host)
        configuration.client_session_kwargs = {"trust_env": False, "middlewares": (_no_redirect,)}
        self.name = name
        self.clock = clock.Clock()
        self._configuration = configuration
        self._transport = rest.RESTClientObject(configuration)
        self._timeout = timeout.total_seconds()
        self._down = down

    async def close(self) -> None:
        await self._transport.close()

    async def get(self, path: str) -> Json | None:
        try:
            return await self._call("GET", path)
        except ApiError as error:
            if error.status == http.HTTPStatus.NOT_FOUND:
                return None
            raise

    async def create(self, path: str, body: Json) -> Json:
        return await self._call("POST", path, {"fieldManager": FIELD_MANAGER}, body)

    async def patch(self, path: str, body: Json) -> Json:
        """A merge patch. With a resourceVersion in it, it is a compare-and-swap."""
        return await self._call("PATCH", path, {"fieldManager": FIELD_MANAGER}, body)

    async def delete(self, path: str, *, preconditions: Mapping[str, str] | None = None) -> None:
        await self._call("DELETE", path, body={"preconditions": dict(preconditions or {})})

    async def pages(
        self, path: str, query: Mapping[str, str] | None = None
    ) -> AsyncGenerator[Json, None]:
        marker = ""
        for _ in range(_MAX_PAGES):
            paged = {**(query or {}), "limit": str(_PAGE), "continue": marker}
            page = await self._call("GET", path, paged, patience=3)
            yield page
            if not (marker := page.get("metadata", {}).get("continue")):
                return
        message = f"The {self.name} lists {path} without end."
        raise KnownError(self._down, message, "Check that it is a Kubernetes API server.")

    async def watch(self, path: str, query: Mapping[str, str], seconds: int) -> AsyncIterator[Json]:
        """Ends when the server ends it. Silence past that time is a stalled connection."""
        query = {**query, "watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(seconds)}
        with self._translated():
            async with await self._open("GET", path, query, None, seconds + self._timeout) as reply:
                async for line in reply.content:
                    yield _object(line)

    async def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Json | None = None,
        patience: int = 1,
    ) -> Json:
        with self._translated():
            async with await self._open(
                method, path, query, body, patience * self._timeout
            ) as reply:
                content = bytearray()
                async for chunk in reply.content.iter_any():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise ValueError("the response is too large")
                return _object(content)

    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: Json | None,
        seconds: float,
    ) -> aiohttp.ClientResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": kind, "User-Agent": FIELD_MANAGER}
        if bearer := await self._configuration.get_api_key_with_prefix("BearerToken"):
            headers["Authorization"] = bearer
        parameters = urllib.parse.urlencode({k: v for k, v in (query or {}).items() if v})
        sent = clock.local()
        wrapped = await self._transport.request(
            method,
            f"{self._configuration.host}{path}?{parameters}".rstrip("?"),
            headers=headers,
            body=body,
            _request_timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=self._timeout),
        )
        reply: aiohttp.ClientResponse = wrapped.response
        self.clock.observe(reply.headers.get("Date"), sent=sent, received=clock.local())
        if not reply.ok:
            reply.release()
            raise self._refusal(reply.status, f"{_VERBS[method]} {path}")
        return reply

    def _refusal(self, status: int, request: str) -> ApiError:
        if status == http.HTTPStatus.FORBIDDEN:
            message = f"The {self.name} does not allow us to {request}."
            remedy = "Grant that permission; `tokenkeeper doctor` lists all that are missing."
            return ApiError(status, Reason.PERMISSION_DENIED, message, remedy)
        if status == http.HTTPStatus.UNAUTHORIZED:
            message = f"The {self.name} rejects our credentials."
            return ApiError(status, self._down, message, "Renew those in its kubeconfig.")
        message = f"The {self.name} answered {status} when asked to {request}."
        return ApiError(status, self._down, message, "If this lasts, read that API server's log.")

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (
            aiohttp.ClientError,
            aiohttp.http.HttpProcessingError,
            OSError,
            ValueError,
        ) as error:
            host = urllib.parse.urlsplit(self._configuration.host).netloc.rpartition("@")[2]
            raise KnownError(
                self._down,
                f"The {self.name} at {host} cannot be reached: {_cause(error)}.",
                "Check that it is up, and the route and kubeconfig that lead to it.",
            ) from None


def _object(content: bytes | bytearray) -> Json:
    try:
        parsed = json.loads(content)
    except RecursionError:
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("not a JSON object")
    return parsed


def _cause(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "it did not answer in time"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed, or its certificate is not trusted"
        case aiohttp.ClientConnectorDNSError():
            return "its name does not resolve"
        case aiohttp.ClientConnectorError():
            return "no connection could be made"
        case ValueError() | aiohttp.http.HttpProcessingError():
            return "its answer is not that of an API server"
    return "the connection broke"


def _proxy_from_environment(host: str) -> str | None:
    """Looked up once; aiohttp would do it, and read ~/.netrc, on every request."""
    url = urllib.parse.urlsplit(host)
    if url.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc):
        return None
    return urllib.request.getproxies().get(url.scheme)


async def _no_redirect(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A tenant's server must not be able to point us at another address."""
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise ValueError("a redirect")
    return response
