"""What the gateway tells Prometheus: counts and times, under labels that no client can choose."""

import time
from collections.abc import Callable
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vald_guard.report import Report

ROUTES = {"/v1/chat/completions", "/v1/models", "/v1/check", "/healthz", "/metrics"}
SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180)
CLIENT_LEFT = 499  # As in nginx.


class Metrics:
    def __init__(self, image_jobs: Callable[[], float]) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        ours: dict[str, Any] = {"namespace": "vald_guard", "registry": self._registry}
        self._requests = Counter("requests", "Requests that ended.", ["route", "status"], **ours)
        self._seconds = Histogram("request_seconds", "Time to a request's end.", ["route"], buckets=SECONDS, **ours)
        self._images = Counter("images", "Images reported on.", ["action"], **ours)
        self._threats = Counter("threats", "Threats found in images.", ["threat"], **ours)
        Gauge("image_jobs", "Requests whose images are being checked or waiting.", **ours).set_function(image_jobs)

    def count_image(self, report: Report) -> None:
        self._images.labels(report.action).inc()
        for threat in report.threats:
            self._threats.labels(threat).inc()

    def response(self) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def measured(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await app(scope, receive, send)
            started, status = time.perf_counter(), CLIENT_LEFT

            async def sending(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, sending)
            except Exception:
                status = 500
                raise
            finally:
                route = scope["path"] if scope["path"] in ROUTES else "other"
                self._requests.labels(route, status).inc()
                self._seconds.labels(route).observe(time.perf_counter() - started)

        return measured
