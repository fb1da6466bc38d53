"""A real gateway on loopback, in front of an upstream that answers at once."""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from vald_guard.errors import GuardFailure
from vald_guard.lab.bench.commands import Running, failure, running
from vald_guard.runtime.deadline import in_background

COMPLETION = {
    "object": "chat.completion",
    "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "A picture."}}],
}


class _Upstream(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # The head and the body leave in one packet.

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps(COMPLETION).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@dataclass(frozen=True)
class Gateway:
    client: httpx.Client
    url: str
    upstream: str
    process: Running

    def chat(self, body: bytes, *, guarded: bool = True) -> None:
        response = self.client.post(f"{self.url if guarded else self.upstream}/chat/completions", content=body)
        if not response.is_success:
            raise GuardFailure(
                f"The gateway answered the benchmark with HTTP {response.status_code}. Check the limits."
            )


def chat_body(content: object) -> bytes:
    return json.dumps({"model": "any", "messages": [{"role": "user", "content": content}]}).encode()


@contextmanager
def gateway(options: list[str]) -> Iterator[Gateway]:
    key = secrets.token_hex(16)
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    with ThreadingHTTPServer(("127.0.0.1", 0), _Upstream) as server:
        in_background(server.serve_forever)
        upstream = f"http://127.0.0.1:{server.server_port}/v1"
        where = ["--upstream", upstream, "--host", "127.0.0.1", "--port", "0", "--api-key", key]
        try:
            # The retries cover the moment between the gateway's announcing its port and listening on it.
            with (
                running("serve", *where, *options) as process,
                httpx.Client(headers=headers, timeout=None, transport=httpx.HTTPTransport(retries=6)) as client,
            ):
                yield Gateway(client, _announced_url(process), upstream, process)
        finally:
            server.shutdown()


def _announced_url(process: Running) -> str:
    printed = []
    for line in process.lines:
        if found := re.search(r"is at (http\S+)", line):
            in_background(process.lines.read)  # A full pipe would stop the gateway.
            return found[1]
        printed.append(line)
    raise failure("serve", printed)
