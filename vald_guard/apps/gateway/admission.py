"""The gateway's door: who may come in, with how much, and the end of their work when they leave."""

import asyncio
import hmac
import io
import re
from collections.abc import Callable
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vald_guard.apps.gateway.protocol import GatewayError
from vald_guard.apps.gateway.settings import GatewaySettings, is_loopback
from vald_guard.errors import GuardFailure, ImageError
from vald_guard.runtime.memory import MemoryBudget

BODY_SILENCE_SECONDS = 60
SLOWEST_BYTES_PER_SECOND = 50_000
HEALTH, CHECK = "/healthz", "/v1/check"
MAX_VALUES = 1_000_000
"""Commas and opening brackets in a JSON body. They are counted unparsed, since each may become an object."""
# A body is held as bytes, as text, parsed, and written again. One character beyond Latin-1 widens all of its text.
BODY_COPIES, WIDE_BODY_COPIES, VALUE_BYTES = 5, 12, 250

_WEB_ORIGIN = re.compile(r"https?://\[?(.*?)]?(:\d+)?")


class Admission:
    """ASGI middleware. A route runs only once its whole body is in, and is cancelled if its client disconnects."""

    def __init__(self, app: ASGIApp, settings: GatewaySettings, memory: MemoryBudget) -> None:
        self._app, self._settings, self._memory = app, settings, memory
        self._running = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == HEALTH:
            return await self._app(scope, receive, send)
        self._running += 1
        try:
            request = Request(scope, receive)
            self._admit(request.headers)
            with self._memory.holding() as hold:
                await self._run(scope, await self._body(request, hold), receive, send)
        except GatewayError as error:
            await error.response()(scope, receive, send)
        except ClientDisconnect:
            pass
        finally:
            self._running -= 1

    def _admit(self, headers: Headers) -> None:
        if key := self._settings.api_key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode("latin-1"), key.get_secret_value().encode())
            if not matches or scheme.lower() != "bearer":
                raise GatewayError(401, "The API key is missing or wrong. Send the gateway's as a bearer token.")
        elif (origin := headers.get("origin")) and not _is_local(origin):
            # Any web page can make a browser post to loopback, and so spend the upstream's key.
            raise GatewayError(403, "A web page from another machine needs an API key here. Set VALD_GUARD_API_KEY.")
        if self._running > self._settings.max_requests:
            raise GatewayError(429, "The gateway has too many open requests. Try again, or raise `--max-requests`.")
        self._check_size(int(headers.get("content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > (limit := self._settings.max_body_bytes):
            raise GatewayError(413, f"The request is over {limit:,} bytes. Send less, or raise `--max-body-bytes`.")

    async def _body(self, request: Request, hold: Callable[[int], None]) -> Message:
        body, loop, cost = io.BytesIO(), asyncio.get_running_loop(), _BodyCost(is_json=request.scope["path"] != CHECK)
        started, declared = loop.time(), int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(BODY_SILENCE_SECONDS) as silence:
                async for chunk in request.stream():
                    cost.add(chunk)
                    self._check_size(cost.size)
                    hold(len(chunk))
                    # Only what has come is held, but a body that won't fit is turned away before the rest is read.
                    self._memory.check_room(cost.needed(max(declared, cost.size)) - cost.size, cost.size)
                    body.write(chunk)
                    # A trickle can't hold its memory for long.
                    slowest = started + BODY_SILENCE_SECONDS + cost.size / SLOWEST_BYTES_PER_SECOND
                    silence.reschedule(min(loop.time() + BODY_SILENCE_SECONDS, slowest))
            hold(cost.needed(cost.size) - cost.size)
        except TimeoutError:
            raise GatewayError(408, "The request's body stopped arriving, or came too slowly. Send it again.") from None
        except (ImageError, GuardFailure) as error:
            raise GatewayError(
                413 if isinstance(error, ImageError) else 429, f"The request is large. {error}"
            ) from None
        return {"type": "http.request", "body": body.getvalue()}

    async def _run(self, scope: Scope, body: Message, receive: Receive, send: Send) -> None:
        replay: asyncio.Queue[Message] = asyncio.Queue()
        replay.put_nowait(body)
        is_answered = False

        async def sending(message: Message) -> None:
            nonlocal is_answered
            is_answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def watch() -> None:
            # After the body, the only message left is a disconnect, which the end of the answer also brings.
            await receive()
            if not is_answered:
                work.reschedule(0)

        try:  # A time limit that is set to now is asyncio's way to cancel just this block.
            async with asyncio.timeout(None) as work:
                watcher = asyncio.create_task(watch())
                try:
                    await self._app(scope, replay.get, sending)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not work.expired():
                raise


@dataclass
class _BodyCost:
    """The memory that a body will need, worked out as it arrives."""

    is_json: bool
    size: int = 0
    values: int = 0
    is_wide: bool = False
    tail: bytes = b""

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.is_json:
            self.values += sum(map(chunk.count, (b",", b"[", b"{")))
            self.is_wide = self.is_wide or not chunk.isascii() or b"\0" in chunk or b"\\u" in self.tail + chunk
            self.tail = chunk[-1:] or self.tail
        if self.values > MAX_VALUES:
            raise GatewayError(413, f"The request has over {MAX_VALUES:,} values. Send fewer messages.")

    def needed(self, whole_size: int) -> int:
        return whole_size * (WIDE_BODY_COPIES if self.is_wide else BODY_COPIES) + VALUE_BYTES * self.values


def _is_local(origin: str) -> bool:
    """Desktop apps have schemes of their own. "null" is what a sandboxed page sends."""
    web = _WEB_ORIGIN.fullmatch(origin)
    return is_loopback(web[1]) if web else origin != "null"
