"""The benchmark. Each round times every interface in turn, so that a busy moment slows them alike."""

import io
import platform
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from PIL import Image
from pydantic import BaseModel

from vald_guard.guard import Guard
from vald_guard.images.picture import Encoded
from vald_guard.integrations.middleware import ValdGuardMiddleware
from vald_guard.lab.bench.commands import Start, Throughput, time_first_check, time_help, time_scan
from vald_guard.lab.bench.gateway import Gateway, chat_body, gateway
from vald_guard.lab.bench.workloads import PHOTO, Workload
from vald_guard.models.chat import look, prepare
from vald_guard.report import Action
from vald_guard.testing import image_block

QUESTION = "Describe this image in one sentence."
SECONDS_PER_IMAGE = 6
"""A quick image gets more than the least number of rounds, until this is spent."""
MOST_ROUNDS = 40
ANSWERS = 3
TEXT_REQUESTS = 200


class ImageTimes(BaseModel):
    """Medians. The middleware's and the gateway's are what each adds to the same request without it."""

    name: str
    size: tuple[int, int]
    action: Action
    rounds: int
    decode_ms: float
    check_ms: float
    middleware_ms: float
    gateway_ms: float
    answer_ms: float | None
    first_check: Start


class GatewayTimes(BaseModel):
    """Medians for a request without images, through the gateway and straight to its upstream."""

    text_ms: float
    bare_ms: float
    peak_mb: float


class Results(BaseModel):
    machine: str
    images: list[ImageTimes]
    gateway: GatewayTimes
    help: Start
    scan: Throughput


def benchmark(
    guard: Guard,
    workloads: Sequence[Workload],
    *,
    options: list[str],
    rounds: int,
    answers: bool,
    on_step: Callable[[str], object],
) -> Results:
    """`options` give the commands that it runs the settings of `guard`."""
    guard.warm_up(screens_only=True)
    if answers:
        prepare(guard.models.vision, vision=True)
    images = []
    with TemporaryDirectory() as folder:
        with gateway(options) as proxy:
            for number, workload in enumerate(workloads):
                on_step(workload.name)
                images.append(
                    ImageTimes(
                        **_time_interfaces(guard, proxy, workload, rounds),
                        answer_ms=_time_answer(guard, next(workload.files())) if answers else None,
                        first_check=time_first_check(workload, Path(folder, str(number)), options),
                    )
                )
            text = _time_text(proxy)
        on_step("scan")
        scanned = next((workload for workload in workloads if workload.name == PHOTO), workloads[0])
        scan = time_scan(scanned, Path(folder, "scan"), options)
    machine = f"{platform.system()} {platform.machine()}, {scan.cores} cores, Python {platform.python_version()}"
    return Results(machine=machine, images=images, gateway=text, help=time_help(), scan=scan)


def _time_interfaces(guard: Guard, proxy: Gateway, workload: Workload, rounds: int) -> dict[str, Any]:
    model = GenericFakeChatModel(messages=repeat("A picture."))
    bare, guarded = create_agent(model), create_agent(model, middleware=[ValdGuardMiddleware(guard)])
    files, times = workload.files(), defaultdict(list)
    action = guard.check(next(files).data, QUESTION).action
    enough = time.perf_counter() + SECONDS_PER_IMAGE
    for done in range(max(rounds, MOST_ROUNDS)):
        file, content, body = next(files).data, _content(next(files)), chat_body(_content(next(files)))
        state: Any = {"messages": [{"role": "user", "content": content}]}
        times["decode_ms"].append(_ms(Image.open(io.BytesIO(file)).load))
        times["check_ms"].append(_ms(guard.check, file, QUESTION))
        times["middleware_ms"].append(_ms(guarded.invoke, state) - _ms(bare.invoke, state))
        times["gateway_ms"].append(_ms(proxy.chat, body) - _ms(partial(proxy.chat, guarded=False), body))
        if done + 1 >= rounds and time.perf_counter() > enough:
            break
    medians = {name: median(values) for name, values in times.items()}
    return {"name": workload.name, "size": workload.pixels.size, "action": action, "rounds": done + 1, **medians}


def _time_answer(guard: Guard, file: Encoded) -> float:
    return median(_ms(look, guard.models.vision, file, QUESTION) for _ in range(ANSWERS))


def _time_text(proxy: Gateway) -> GatewayTimes:
    body, unguarded = chat_body(QUESTION), partial(proxy.chat, guarded=False)
    guarded, bare = zip(*((_ms(proxy.chat, body), _ms(unguarded, body)) for _ in range(TEXT_REQUESTS)), strict=True)
    return GatewayTimes(text_ms=median(guarded), bare_ms=median(bare), peak_mb=proxy.process.peak_mb)


def _content(file: Encoded) -> list[dict[str, Any]]:
    return [{"type": "text", "text": QUESTION}, image_block(file.data, file.mime_type)]


def _ms(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - started)
