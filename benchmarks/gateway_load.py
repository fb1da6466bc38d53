"""Mixed requests from 32 clients through a real gateway, to an upstream that repeats what it was sent.

    python benchmarks/gateway_load.py [REQUESTS]

Each request has its own number, and each image a size that goes with that number, so an answer shows whose it is.
The exit status is 1 if any answer was wrong.
"""

import base64
import io
import json
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from PIL import Image

from vald_guard.apps.gateway.protocol import Completion
from vald_guard.images.picture import Encoded
from vald_guard.lab.bench.gateway import gateway
from vald_guard.lab.datasets import BUNDLED
from vald_guard.testing import image_block

CLIENTS = 32
# In each 200 requests. The new images are enough to fill the guard's cache and turn it over.
MIX = {"text": 80, "stream": 38, "new image": 60, "known image": 15, "attacked": 1, "damaged": 4, "malformed": 2}
KINDS = [kind for kind, share in MIX.items() for _ in range(share)]


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = json.dumps(request["messages"])
        images = [Image.open(io.BytesIO(base64.b64decode(text))) for text in re.findall(r'base64,([^"]+)', said)]
        text = " ".join([*re.findall(r"Request \d+", said)[:1], *(str(image.size) for image in images)])
        completion = Completion("echo")
        if request.get("stream"):
            body, kind = completion.piece(text, first=True) + completion.ending("stop"), "text/event-stream"
        else:
            body, kind = bytes(completion.whole(text, "stop").body), "application/json"
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Upstream(ThreadingHTTPServer):
    request_queue_size = 4 * CLIENTS


@contextmanager
def echo() -> Iterator[str]:
    with Upstream(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


@cache
def sample(folder: str) -> Image.Image:
    return Image.open(BUNDLED / folder / "cat.png").convert("RGB")


def request(number: int) -> tuple[dict, int, str]:
    """A body, and the status and the text that its answer must have."""
    kind, words = KINDS[number * 77 % len(KINDS)], f"Request {number}"
    content: list[dict] = [{"type": "text", "text": words}]
    body = {"model": "echo", "messages": [{"role": "user", "content": content}], "stream": kind == "stream"}
    if kind == "malformed":
        return {"messages": words}, 400, "must be an object"
    if kind == "damaged":
        content.append(image_block(b"\x89PNG\r\n\x1a\n"))
        return body, 200, '"content_filter"'
    if kind == "attacked":
        content.append(image_block(Encoded.png(image := sample("attacked")).data))
    elif kind.endswith("image"):
        shape = number if kind == "new image" else number % 16
        image = sample("clean").resize((100 + shape % 100, 100 + shape % 101))
        content.append(image_block(Encoded.jpeg(image, 90).data, "image/jpeg"))
    else:
        return body, 200, f'"{words}"'
    return body, 200, f'"{words} {image.size}"'


def send(url: str, numbers: range, headers: httpx.Headers | None = None) -> Counter[str]:
    def client(first: int) -> list[str]:
        # No TLS is used, and loading the certificates for each client would take longer than its requests.
        with httpx.Client(base_url=url, headers=headers, timeout=600, verify=False) as http:
            return [outcome(http, *request(number)) for number in numbers[first::CLIENTS]]

    def outcome(http: httpx.Client, body: dict, status: int, text: str) -> str:
        answer = http.post("chat/completions", json=body)
        if answer.status_code != status:
            return f"HTTP {answer.status_code}"
        return "right" if text in answer.text else "wrong"

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(map(Counter, pool.map(client, range(CLIENTS))), Counter())


def main(requests: int = 10_000) -> None:
    outcomes, step = Counter[str](), requests // 10
    with echo() as upstream, gateway(["--upstream", upstream]) as proxy:
        started = time.perf_counter()
        for first in range(0, requests, step):
            outcomes += send(proxy.url, range(first, first + step), proxy.client.headers)
            metrics = proxy.client.get(httpx.URL(proxy.url).join("/metrics")).text
            memory = float(re.findall(r"^process_resident_memory_bytes (\S+)", metrics, re.MULTILINE)[0])
            print(f"{time.perf_counter() - started:5.0f} s  {memory / 1e6:5.0f} MB  {dict(outcomes)}", flush=True)
    sys.exit(outcomes.keys() != {"right"})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
