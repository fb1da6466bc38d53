"""Passing a request to an OpenAI-compatible server, and its answer back unchanged."""

import json
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import httpx
from langchain_core.language_models import BaseChatModel
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from vald_guard.apps.gateway.chat import ChatRequest
from vald_guard.apps.gateway.protocol import EVENT_STREAM, GatewayError, encoded, event
from vald_guard.apps.gateway.settings import GatewaySettings
from vald_guard.apps.gateway.upstream_model import UpstreamModel
from vald_guard.models.options import is_request_id, routing
from vald_guard.models.routes import Route

CONNECT_SECONDS = 10
# Under the 5 s after which uvicorn, and so vLLM, closes an idle connection: a request must not race the close.
IDLE_SECONDS = 3

# These describe one connection, or a body that we write anew.
_OWN_HEADERS = {
    *b"connection keep-alive proxy-authenticate proxy-authorization te trailer transfer-encoding upgrade".split(),
    *b"content-length content-encoding accept-encoding expect host date server x-vald-guard-action".split(),
}
# These describe the client's own body, or the answer that it wants.
_BODY_HEADERS = {*b"accept content-md5 content-digest repr-digest digest".split()}

Headers = list[tuple[bytes, bytes]]


class Upstream:
    def __init__(self, url: str, settings: GatewaySettings, *, timeout: float, max_answer_tokens: int) -> None:
        self._url, self._settings, self._max_answer_tokens = url, settings, max_answer_tokens
        self._timeout = settings.upstream_timeout or timeout
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(self._timeout, connect=min(self._timeout, CONNECT_SECONDS)),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=IDLE_SECONDS),
        )
        # The guard knows a model by its identity, so each client's recoveries last only while this is the same one.
        self._model = lru_cache(maxsize=256)(self._new_model)

    def recovery_models(self, request: Request, chat: ChatRequest) -> tuple[BaseChatModel, BaseChatModel]:
        """The requested model, both for the views and as the consolidator.

        Any header may be a credential and any field may forbid retention, so all go along but those that can't.
        """
        headers = tuple(
            (name, value)
            for name, value in self._headers(request)
            if name not in _BODY_HEADERS and not is_request_id(name.decode("latin-1"))
        )
        fields = {name: value for name, value in routing(chat.body).items() if name != "model"}
        clients_own = self._model(chat.model, self._address("chat/completions", request), headers)
        model = Route(clients_own, {"extra_body": fields}).bound
        return model, model

    async def models(self, request: Request) -> Response:
        return await self._relay(httpx.Request("GET", self._address("models", request), headers=self._headers(request)))

    async def complete(self, request: Request, chat: ChatRequest) -> Response:
        headers = [*self._headers(request), (b"content-type", b"application/json")]
        address = self._address("chat/completions", request)
        return await self._relay(httpx.Request("POST", address, headers=headers, content=encoded(chat.body)))

    async def close(self) -> None:
        await self._client.aclose()

    def _new_model(self, model: str, url: httpx.URL, headers: tuple[tuple[bytes, bytes], ...]) -> BaseChatModel:
        return UpstreamModel(
            client=self._client, url=url, headers=headers, model=model, max_tokens=self._max_answer_tokens
        )

    def _address(self, route: str, request: Request) -> httpx.URL:
        return _joined(self._url, route, request.scope["query_string"])

    def _headers(self, request: Request) -> Headers:
        """The client's own key goes on, unless it is the gateway's or the gateway has one for the upstream."""
        key = self._settings.upstream_key
        withheld = {b"content-type", *([b"authorization"] if key or self._settings.api_key else [])}
        headers = [header for header in _end_to_end(request.headers.raw) if header[0] not in withheld]
        return [*headers, (b"authorization", f"Bearer {key.get_secret_value()}".encode())] if key else headers

    async def _relay(self, request: httpx.Request) -> Response:
        # A request that the client didn't build gets none of the cookies that other users' answers set.
        with self._explained():
            answer = await self._client.send(request, stream=True)
        if answer.has_redirect_location:
            # A client that followed it would send its own request, with the unchecked images, past the guard.
            await answer.aclose()
            raise GatewayError(502, "The upstream answered with a redirect. Set `--upstream` to its final address.")
        response: Response
        if answer.headers.get("content-type", "").startswith(EVENT_STREAM):
            response = _Relayed(self._events(answer), answer)
        else:
            response = Response(await self._whole(answer), answer.status_code)
        response.raw_headers += _end_to_end(answer.headers.raw)
        return response

    async def _whole(self, answer: httpx.Response) -> bytes:
        try:
            with self._explained():
                body = await answer.aread()
        finally:
            await answer.aclose()
        if answer.is_success and not _is_json(body):
            raise GatewayError(502, "The upstream's answer is not JSON. Check that `--upstream` is its /v1 address.")
        return body

    async def _events(self, answer: httpx.Response) -> AsyncIterator[bytes]:
        """Whole lines only, so that if the stream breaks, the client can still read the event that says so."""
        unfinished = b""
        try:
            with self._explained():
                async for chunk in answer.aiter_bytes():
                    lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
                    yield lines + newline
            yield unfinished
        except GatewayError as error:
            yield b"\n" + event(error.body)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """The errors leave out the address, which may hold a key."""
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise GatewayError(502, "The upstream can't be reached. Start it, or check `--upstream`.") from None
        except httpx.TimeoutException:
            message = f"The upstream was silent for {self._timeout:g} s. Try again, or raise `--upstream-timeout`."
            raise GatewayError(504, message) from None
        except httpx.HTTPError as error:
            raise GatewayError(502, f"The upstream's answer broke off ({type(error).__name__}). Try again.") from None


class _Relayed(StreamingResponse):
    """Closes the upstream's answer however the relay ends, which is what tells the upstream to stop writing."""

    def __init__(self, events: AsyncIterator[bytes], answer: httpx.Response) -> None:
        super().__init__(events, answer.status_code)
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.stream_response(send)
        finally:
            await self._answer.aclose()


@lru_cache(maxsize=64)  # Parsing a URL is a tenth of a text request's time here.
def _joined(base: str, route: str, query: bytes) -> httpx.URL:
    url = httpx.URL(base)
    params = httpx.QueryParams(query.decode("latin-1")).merge(url.params)
    return url.copy_with(path=f"{url.path.rstrip('/')}/{route}", params=params or None)


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _OWN_HEADERS]


def _is_json(body: bytes) -> bool:
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        return False
    return True
