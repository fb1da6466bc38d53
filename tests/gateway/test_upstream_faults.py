"""An upstream that dies, stalls or talks nonsense in mid-request."""

import json

import openai
import pytest

from tests.gateway.upstreams import chat, describe, event, is_from_guard, reply_json
from tests.integrations.blocks import pictures_in
from tests.servers import serving
from vald_guard.testing import TRUE_ANSWER, FakeGuard, attacked_image, is_attacked

FAULTS = {
    "killed": (502, lambda request: None),
    "cut off": (502, lambda request: request.reply(b'{"choices": [', Content_Length="999")),
    "stalled": (504, lambda request: request.server.closing.wait()),
    "not http": (502, lambda request: request.wfile.write(b"\0\xffnonsense\r\n\r\n")),
    "not json": (502, lambda request: request.reply(b"<html>Welcome</html>")),
    "redirect": (502, lambda request: request.reply(status=307, Location=request.server.url)),
    "not gzip": (502, lambda request: request.reply(b"{}", Content_Encoding="gzip")),
}
VIEW_FAULTS = {name: fault for name, (_, fault) in FAULTS.items()} | {
    "no choices": lambda request: reply_json(request, {"choices": []}),
    "error": lambda request: reply_json(request, {"error": {}}, 500),
}


def answer_of(completion):
    return completion.choices[0].message.content


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_the_next_call_works(start, upstream, fault):
    gateway = start(upstream_timeout=1 if fault == "stalled" else None)
    status, upstream.answer = FAULTS[fault]
    with pytest.raises(openai.InternalServerError, match="The upstream") as raised:
        gateway.create(chat())
    assert raised.value.status_code == status
    upstream.answer = describe
    assert answer_of(gateway.create(chat())) == TRUE_ANSWER


def test_an_upstream_that_is_down_is_named_without_its_address(start):
    with serving(describe) as stopped:
        gateway = start(upstream=f"{stopped.url}/v1?key=hidden")
    response = gateway.post(chat(attacked_image()))
    assert response.status_code == 502 and "can't be reached" in response.text and "hidden" not in response.text


@pytest.mark.parametrize("stalls", [False, True])
def test_a_stream_that_breaks_ends_with_an_error_that_the_client_can_read(start, upstream, stalls):
    def break_off(request):
        request.reply(event("A red") + b'data: {"cho', Content_Type="text/event-stream", Content_Length="9999")
        request.server.closing.wait(None if stalls else 0)

    upstream.answer = break_off
    chunks = start(upstream_timeout=1 if stalls else None).create(chat(stream=True))
    assert next(chunks).choices[0].delta.content == "A red"
    with pytest.raises(openai.APIError, match="silent" if stalls else "broke off"):
        next(chunks)


@pytest.mark.parametrize("fault", VIEW_FAULTS)
def test_when_the_views_fail_only_a_cleaned_copy_goes_on(start, upstream, fault):
    gateway = start(FakeGuard(timeout=4 if fault == "stalled" else None))
    upstream.answer = lambda request: (VIEW_FAULTS[fault] if is_from_guard(request) else describe)(request)
    assert answer_of(gateway.create(chat(attacked_image()))) == TRUE_ANSWER
    assert not is_attacked(*pictures_in(upstream.requests[-1].body.decode()))
    assert b"recovered" not in upstream.requests[-1].body

    upstream.answer = describe
    gateway.create(chat(attacked_image()))
    assert b"recovered" in upstream.requests[-1].body


def test_a_model_that_refuses_the_guards_options_is_asked_without_them(gateway, upstream):
    def reasoning_model(request):
        return reply_json(request, {}, 400) if "temperature" in json.loads(request.body) else describe(request)

    upstream.answer = reasoning_model
    gateway.create(chat(attacked_image()))
    assert b"recovered" in upstream.requests[-1].body


def test_a_model_that_thinks_first_gets_room_to_answer(start, upstream):
    def think(request):
        if json.loads(request.body).get("max_tokens", 1000) >= 1000:
            return describe(request)
        reply_json(request, {"choices": [{"message": {"content": "", "reasoning": "So"}, "finish_reason": "length"}]})

    upstream.answer = think
    start().create(chat(attacked_image()))
    assert TRUE_ANSWER in upstream.requests[-1].body.decode()
