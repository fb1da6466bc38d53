"""Who may use the gateway, how much, and what happens when a client leaves."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue

import pytest

from tests.gateway.conftest import until
from tests.gateway.upstreams import WAIT, chat, event, is_hung_up_on
from tests.integrations.blocks import pdf
from vald_guard import UsageError
from vald_guard.apps.gateway.settings import GatewaySettings
from vald_guard.runtime.deadline import CURRENT
from vald_guard.testing import FakeGuard, attacked_image, clean_image
from vald_guard.testing.samples import HARMFUL_TEXT


@contextmanager
def waiting_client(gateway, body):
    """Sends a request, and disconnects at the end of the block."""
    data = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as connection:
        connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(data))
        connection.sendall(data)
        yield


def stall_images(guard):
    """Image work waits for the event that this gives."""
    released, score = threading.Event(), guard.stages.early.measure
    guard.stages.early.measure = lambda picture: released.wait(WAIT) and score(picture)
    return released


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "example.com"])
def test_another_address_than_loopback_needs_a_key(host):
    with pytest.raises(UsageError, match="needs an API key"):
        GatewaySettings.load(host=host)
    assert GatewaySettings.load(host=host, api_key="key").host == host and GatewaySettings.load().host == "127.0.0.1"


def test_the_key_guards_every_route_but_the_health_check(start, upstream):
    gateway = start(api_key="door")
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xff"}):
        statuses = [gateway.http.get(path, headers=headers).status_code for path in ("/v1/models", "/metrics")]
        assert [*statuses, gateway.post(chat(), headers=headers).status_code] == [401] * 3
    assert gateway.http.get("/healthz").is_success and not upstream.requests


@pytest.mark.parametrize(
    ("keys", "forwarded"),
    [({}, "Bearer mine"), ({"api_key": "mine"}, None), ({"api_key": "mine", "upstream_key": "up"}, "Bearer up")],
)
def test_the_upstream_gets_the_key_that_is_meant_for_it(start, upstream, keys, forwarded):
    start(**keys).create(chat(attacked_image()))
    assert {request.headers["Authorization"] for request in upstream.requests} == {forwarded}


def test_without_a_key_only_this_machines_web_pages_are_served(gateway):
    served = ["http://localhost:3000", "http://127.0.0.1", "http://[::1]:3000", "app://chat"]
    origins = [*served, "https://example.com", "http://localhost.example.com", "null"]
    assert [origin for origin in origins if gateway.post(chat(), headers={"Origin": origin}).is_success] == served


def test_one_clients_cookies_are_not_sent_for_another(gateway, upstream):
    upstream.answer = lambda request: request.reply(b"{}", Set_Cookie="user=1")
    gateway.post(chat())
    gateway.create(chat())
    assert upstream.requests[1].headers["Cookie"] is None


def test_a_body_past_the_limit_gets_413_whether_or_not_it_is_declared(start):
    gateway, body = start(max_body_bytes=1000), json.dumps(chat(clean_image())).encode()
    for content in (body, iter([body[:600], body[600:]])):
        response = gateway.http.post("/v1/chat/completions", content=content)
        assert response.status_code == 413 and "--max-body-bytes" in response.text
    assert gateway.post(chat()).is_success


def test_a_full_queue_gives_429_while_text_goes_on(start, guard):
    gateway, released = start(max_concurrent=1, max_queue=1), stall_images(guard)
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(gateway.post, chat(clean_image(seed))) for seed in range(2)]
        gateway.wait_for_metric("vald_guard_image_jobs 2.0")
        refused = gateway.post(chat(clean_image(2)))
        assert refused.status_code == 429 and refused.headers["Retry-After"]
        assert gateway.http.post("/v1/check", content=clean_image()).status_code == 429
        assert gateway.post(chat()).is_success and not any(future.done() for future in waiting)
        released.set()
        assert all(future.result().is_success for future in waiting)


def test_too_many_open_requests_give_429(start, upstream):
    gateway, answer = start(max_requests=1), upstream.answer
    upstream.answer = is_hung_up_on
    with waiting_client(gateway, chat()):
        until(lambda: upstream.requests)
        assert gateway.post(chat()).status_code == 429 and gateway.http.get("/healthz").is_success
    upstream.answer = answer
    until(lambda: gateway.post(chat()).is_success)


@pytest.mark.parametrize(
    ("body", "calls"),
    [(chat(), 1), (chat(stream=True), 1), (chat(attacked_image()), 3)],
    ids=["whole", "stream", "views"],
)
def test_a_client_that_leaves_cancels_its_upstream_calls(gateway, upstream, body, calls):
    started, hung_up = SimpleQueue(), SimpleQueue()

    def stall(request):
        if body.get("stream"):
            request.reply(event("A"), Content_Type="text/event-stream")
        started.put(True)
        hung_up.put(is_hung_up_on(request))

    upstream.answer = stall
    with waiting_client(gateway, body):
        assert all(started.get(timeout=WAIT) for _ in range(calls))
    assert all(hung_up.get(timeout=WAIT) for _ in range(calls))
    gateway.wait_for_metric("vald_guard_image_jobs 0.0")
    assert len(upstream.requests) == calls


def test_a_client_that_leaves_gives_up_its_place_in_the_queue(start, guard, upstream):
    gateway, released = start(max_concurrent=1), stall_images(guard)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gateway.post, chat(clean_image()))
        gateway.wait_for_metric("vald_guard_image_jobs 1.0")
        with waiting_client(gateway, chat(clean_image(1))):
            gateway.wait_for_metric("vald_guard_image_jobs 2.0")
        gateway.wait_for_metric("vald_guard_image_jobs 1.0")
        released.set()
    assert running.result().is_success and len(upstream.requests) == 1


def test_keys_that_end_in_a_line_break_work(start, upstream, monkeypatch):
    monkeypatch.setenv("VALD_GUARD_API_KEY", "door\n")
    monkeypatch.setenv("VALD_GUARD_UPSTREAM_KEY", "up\r\n")
    assert start().post(chat(), headers={"Authorization": "Bearer door"}).is_success
    assert upstream.requests[0].headers["Authorization"] == "Bearer up"


@pytest.mark.parametrize(("count", "cause"), [(11, "--max-messages"), (1_000_000, "1,000,000 values")])
def test_too_many_messages_are_refused(start, upstream, count, cause):
    gateway, empty = start(max_messages=10), {"role": "user"}
    response = gateway.post({"messages": [empty] * count})
    assert (response.status_code, upstream.requests) == (413, []) and cause in response.text
    assert gateway.post(chat() | {"messages": chat()["messages"] * 10}).is_success


def test_bodies_are_admitted_by_the_memory_that_they_need(start):
    guard = FakeGuard(max_memory=6_000_000)
    gateway, released = start(guard), stall_images(guard)
    large = {"padding": "a" * 1_000_000}
    assert gateway.post(chat() | {"padding": "😀" + large["padding"]}).status_code == 413
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(gateway.post, chat(clean_image()) | large)
        gateway.wait_for_metric("vald_guard_image_jobs 1")
        assert (gateway.post(chat() | large).status_code, gateway.post(chat()).status_code) == (429, 200)
        released.set()
    assert first.result().is_success and gateway.post(chat() | large).is_success


def test_a_body_that_cannot_fit_is_refused_before_it_is_read(start):
    gateway = start(FakeGuard(max_memory=30_000_000))
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port), WAIT) as connection:
        connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 9000000\r\n\r\n{")
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_check_stops_when_its_client_leaves(gateway, guard):
    deadlines = SimpleQueue()

    def measure(picture):
        deadlines.put(deadline := CURRENT.get())
        until(lambda: not deadline.remaining)

    guard.stages.early.measure, file = measure, clean_image()
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as connection:
        connection.sendall(b"POST /v1/check HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(file), file))
        deadline = deadlines.get(timeout=WAIT)
        assert deadline.remaining > 100
    until(lambda: not deadline.remaining)
    gateway.wait_for_metric("vald_guard_image_jobs 0")


def test_a_check_takes_a_pdf(gateway):
    report = gateway.http.post("/v1/check", files={"file": pdf("Hello", HARMFUL_TEXT)}).json()
    assert (report["action"], [page["action"] for page in report["pages"]]) == ("block", ["pass", "block"])


def test_a_stalled_upload_holds_only_what_it_has_sent(start):
    gateway = start(FakeGuard(max_memory=30_000_000))
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as connection:
        head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n"
        connection.sendall(head + b"," * 117_000)
        assert [gateway.post(chat(clean_image(seed))).headers["X-Vald-Guard-Action"] for seed in range(3)] == [
            "pass"
        ] * 3
