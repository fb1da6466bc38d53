"""`vald-guard serve` in a process of its own."""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.gateway.conftest import until
from tests.gateway.upstreams import WAIT, chat, describe
from vald_guard.testing import TRUE_ANSWER, clean_image

SERVE = [sys.executable, "-m", "vald_guard", "serve", "--threats=[]"]


def refuses(url):
    try:
        httpx.get(url)
    except httpx.TransportError as error:
        return isinstance(error, httpx.ConnectError)
    return False


def test_sigterm_lets_a_running_request_finish_and_no_key_is_printed(upstream):
    released = threading.Event()
    upstream.answer = lambda request: released.wait(WAIT) and describe(request)
    keys = {"VALD_GUARD_API_KEY": "hidden-door", "VALD_GUARD_UPSTREAM_KEY": "hidden-up"}
    command = [*SERVE, "--port=0", f"--upstream={upstream.url}/v1?key=hidden-query"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | keys, **output) as process, ThreadPoolExecutor() as pool:
        try:
            url = re.search(r"http://\S+/v1", printed := process.stdout.readline())[0]
            # No retry: a client may connect as soon as the address is announced.
            assert httpx.get(f"{url}/models?key=hidden-wrong", timeout=WAIT).status_code == 401
            request = {"json": chat(clean_image()), "headers": {"Authorization": "Bearer hidden-door"}, "timeout": WAIT}
            running = pool.submit(httpx.post, f"{url}/chat/completions", **request)
            until(lambda: upstream.requests)
            process.terminate()
            until(lambda: refuses(url))
            released.set()
            assert TRUE_ANSWER in running.result().text and process.wait(WAIT) == 0
        finally:
            process.kill()
        assert "hidden" not in printed + process.stdout.read()


@pytest.mark.parametrize(
    ("option", "way_out"), [("--upstream=localhost:11434", "http(s) base URL"), ("--port={port}", "another `--host`")]
)
def test_a_wrong_call_names_the_way_out(upstream, option, way_out):
    result = subprocess.run([*SERVE, option.format(port=upstream.server_port)], capture_output=True, text=True)
    assert result.returncode == 2 and way_out in result.stderr
