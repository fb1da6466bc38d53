"""The gateway's routes."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI, Request, Response
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from vald_guard.apps.gateway.admission import CHECK, HEALTH, Admission
from vald_guard.apps.gateway.chat import ChatRequest
from vald_guard.apps.gateway.embedded import Embedded
from vald_guard.apps.gateway.metrics import Metrics
from vald_guard.apps.gateway.protocol import GatewayError, json_response
from vald_guard.apps.gateway.settings import GatewaySettings
from vald_guard.apps.gateway.upstream import Upstream
from vald_guard.apps.gateway.workers import Workers
from vald_guard.errors import ValdGuardError, failure_reason
from vald_guard.guard import Guard
from vald_guard.messages.conversation import ConversationGuard, GuardedMessages, Mode
from vald_guard.messages.shapes import Kind
from vald_guard.models.chat import prepare
from vald_guard.models.pdf_readers import serves_pdf_readers
from vald_guard.report import Report
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.memory import BUSY

ACTION_HEADER = "X-Vald-Guard-Action"
LARGE_BODY = 500_000
"""Bytes from which a request is read in a thread, since walking its messages could hold up the event loop."""


def create_app(
    guard: Guard,
    settings: GatewaySettings,
    *,
    mode: Mode = "enforce",
    allow_unchecked: Collection[Kind] = (),
) -> FastAPI:
    """Loads the screens first, so that whatever answers `/healthz` is ready for images."""
    workers = Workers(settings.max_concurrent, settings.max_queue)
    metrics = Metrics(lambda: workers.jobs)
    conversation = ConversationGuard(
        guard,
        mode=mode,
        allow_unchecked=allow_unchecked,
        on_report=metrics.count_image,
        dialect="openai",
    )
    guard.memory.is_strict = True
    guard.warm_up(screens_only=True)
    backend = _backend(guard, settings)
    reads_pdfs = serves_pdf_readers(settings.upstream) if settings.upstream else False

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        workers.close()
        await backend.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_middleware(Admission, settings, guard.memory)
    app.add_middleware(metrics.middleware)

    @app.exception_handler(GatewayError)
    async def refuse(request: Request, error: GatewayError) -> Response:
        return error.response()

    @app.exception_handler(RecursionError)
    async def refuse_depth(request: Request, error: RecursionError) -> Response:
        # A body that is just shallow enough to be read may still be too deep to be written.
        return GatewayError(400, "The body is nested too deeply. Flatten it.").response()

    @app.exception_handler(HTTPException)
    async def refuse_route(request: Request, error: HTTPException) -> Response:
        routes = "The gateway serves POST /v1/chat/completions, GET /v1/models and POST /v1/check."
        return GatewayError(error.status_code, f"{error.detail.rstrip('.')}. {routes}").response()

    def read(body: bytes) -> tuple[ChatRequest, GuardedMessages | None]:
        chat = ChatRequest.parse(body)
        if len(chat.body["messages"]) > (limit := settings.max_messages):
            raise GatewayError(413, f"The request has over {limit:,} messages. Send fewer, or raise `--max-messages`.")
        return chat, conversation.untouched(chat.messages)

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        body = await request.body()
        chat, guarded = read(body) if len(body) < LARGE_BODY else await asyncio.to_thread(read, body)
        if guarded is None:
            check = conversation.request(*backend.recovery_models(request, chat))
            try:
                guarded = conversation.notify(
                    await workers.run(partial(conversation.check, chat.messages, check, reads_pdfs=reads_pdfs))
                )
            finally:
                check.deadline.cancel()
        try:
            if guarded.refusal and BUSY in guarded.refusal:
                raise GatewayError(429, BUSY)
            if guarded.refusal:
                response = chat.refused(guarded.refusal)
            else:
                response = await backend.complete(request, chat.with_messages(guarded.messages))
        except GatewayError as error:
            response = error.response()
        response.headers[ACTION_HEADER] = guarded.verdict["action"]
        return response

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        return await backend.models(request)

    @app.post(CHECK)
    async def check(request: Request) -> Response:
        deadline = Deadline.unlimited()
        try:
            report = await workers.run(partial(_report, guard, *await _upload(request), deadline))
        finally:
            deadline.cancel()
        metrics.count_image(report)
        return Response(report.model_dump_json(), headers={ACTION_HEADER: report.action}, media_type="application/json")

    @app.get(HEALTH)
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.get("/metrics")
    async def measurements() -> Response:
        return metrics.response()

    return app


def _backend(guard: Guard, settings: GatewaySettings) -> Upstream | Embedded:
    if settings.upstream is None:
        prepare(guard.models.vision, vision=True)
        return Embedded(guard)
    limits = guard.settings
    return Upstream(settings.upstream, settings, timeout=limits.timeout, max_answer_tokens=limits.max_answer_tokens)


async def _upload(request: Request) -> tuple[bytes, str]:
    """The image and the user's words, from a form or from a bare body."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return await request.body(), ""
    async with request.form(max_files=1) as form:
        file = next((value for value in form.values() if isinstance(value, UploadFile)), None)
        if file is None:
            raise GatewayError(400, "The form has no file. Send the image as one, as `curl -F file=@photo.jpg` does.")
        return await file.read(), text if isinstance(text := form.get("text"), str) else ""


def _report(guard: Guard, image: bytes, text: str, client: Deadline) -> Report:
    """The check ends with its `client`'s wait."""
    try:
        return client.start(partial(guard.check, image, text)).result()
    except ValdGuardError as error:
        return Report.new(action="block", reasons=[failure_reason(error)])
