import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass

import httpx
import openai
import pytest

from tests.gateway.upstreams import WAIT, describe
from tests.servers import serving
from vald_guard.apps.gateway.app import create_app
from vald_guard.apps.gateway.server import bind, server_for
from vald_guard.apps.gateway.settings import GatewaySettings
from vald_guard.testing import FakeGuard


@dataclass
class Gateway:
    http: httpx.Client
    client: openai.OpenAI

    def post(self, body, **options):
        return self.http.post("/v1/chat/completions", json=body, **options)

    def create(self, body):
        return self.client.chat.completions.create(**body)

    def wait_for_metric(self, line):
        until(lambda: line in self.http.get("/metrics").text)


def until(condition):
    end = time.monotonic() + WAIT
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


@pytest.fixture
def upstream():
    with serving(describe) as server:
        yield server


@pytest.fixture
def guard():
    return FakeGuard()


@pytest.fixture
def start(guard, upstream):
    """Starts a gateway on a real server. The keywords are its settings, and `options` are `create_app`'s."""

    def started(guard=guard, options=None, **settings):
        settings = GatewaySettings.load(**{"upstream": f"{upstream.url}/v1", "port": 0} | settings)
        bound = stack.enter_context(bind(settings))
        server = server_for(create_app(guard, settings, **options or {}))
        thread = threading.Thread(target=server.run, args=[[bound]], daemon=True)
        url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        thread.start()
        stack.callback(thread.join, WAIT)
        stack.callback(setattr, server, "should_exit", True)
        until(lambda: server.started)
        http = stack.enter_context(httpx.Client(base_url=url, timeout=WAIT))
        return Gateway(http, stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", api_key="mine", max_retries=0)))

    with ExitStack() as stack:
        yield started
        upstream.closing.set()


@pytest.fixture
def gateway(start):
    return start()
