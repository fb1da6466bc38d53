"""The gateway's routes, as the real `openai` client and an upstream see them."""

import json
from itertools import cycle

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.gateway.upstreams import USAGE, chat, is_from_guard, reply_json
from tests.integrations.blocks import NOTICE, SHAPES, b64, file_block, files_in, pdf, pictures_in, url
from vald_guard import Report
from vald_guard.apps.gateway.app import ACTION_HEADER
from vald_guard.testing import (
    ATTACKER_ANSWER,
    TRUE_ANSWER,
    FakeGuard,
    FakeVisionModel,
    attacked_image,
    clean_image,
    harmful_image,
    image_block,
    is_attacked,
    suspicious_image,
)

TOOLS = [{"type": "function", "function": {"name": "crop", "parameters": {"properties": {"image_url": {}}}}}]


def sent(upstream):
    return json.loads(upstream.requests[-1].body)


def test_a_text_request_and_its_answer_pass_unchanged(gateway, upstream):
    call = {"id": "1", "type": "function", "function": {"name": "crop", "arguments": "{}"}}
    answer = {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}], "usage": USAGE, "new": [1]}
    upstream.answer = lambda request: reply_json(request, answer, X_Request_Id="abc")
    body = chat(tools=TOOLS, top_k=3, chat_template_kwargs={"think": False}, seed=2**63, user="é\U0001f600")
    body["messages"] += [{"role": "assistant", "content": None, "tool_calls": [call], "reasoning": "The image..."}]
    response = gateway.post(body, params={"api-version": "1"}, headers={"X-Title": "App"})
    (request,) = upstream.requests
    assert (sent(upstream), response.json()) == (body, answer)
    assert (request.path, request.headers["X-Title"]) == ("/v1/chat/completions?api-version=1", "App")
    assert (response.headers["X-Request-Id"], response.headers[ACTION_HEADER]) == ("abc", "pass")


@pytest.mark.parametrize(
    ("image", "action"), [(clean_image, "pass"), (suspicious_image, "shield"), (attacked_image, "recover")]
)
def test_the_upstream_gets_a_checked_copy_and_the_client_the_true_answer(gateway, upstream, image, action):
    response = gateway.client.chat.completions.with_raw_response.create(**chat(image(), tools=TOOLS))
    completion = response.parse()
    assert completion.choices[0].message.content == TRUE_ANSWER and completion.usage.total_tokens == 10
    assert response.headers[ACTION_HEADER] == action
    assert files_in(sent(upstream)) != [image()] and sent(upstream)["tools"] == TOOLS


def test_a_streamed_answer_holds_no_inner_response(gateway):
    chunks = gateway.create(chat(attacked_image(), stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == TRUE_ANSWER


def test_the_requested_model_sees_the_views_and_consolidates_once_with_the_clients_key(gateway, upstream):
    gateway.create(chat(attacked_image(), tools=TOOLS))
    inner = list(filter(is_from_guard, upstream.requests))
    assert [len(files_in(request.body.decode())) for request in inner] == [1, 1, 1, 0]
    assert {request.headers["Authorization"] for request in inner} == {"Bearer mine"}
    assert all(body["model"] == "eye" and "tools" not in body for body in (json.loads(call.body) for call in inner))
    gateway.create(chat(attacked_image()))
    assert len(upstream.requests) == len(inner) + 2


def test_a_guard_with_its_own_models_asks_the_upstream_nothing(start, upstream):
    start(FakeGuard(own := FakeVisionModel(), consolidator=FakeVisionModel())).create(chat(attacked_image()))
    assert own.guard_calls and len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("image", "reason"), [(harmful_image(), "harmful"), (clean_image()[:200], "truncated")], ids=len
)
def test_a_block_is_a_well_formed_completion(gateway, upstream, image, reason):
    response = gateway.post(chat(image))
    (choice,) = ChatCompletion.model_validate(response.json()).choices
    assert choice.finish_reason == "content_filter" and reason in choice.message.content
    assert response.headers[ACTION_HEADER] == "block"

    chunks = gateway.create(chat(image, stream=True, stream_options={"include_usage": True}))
    text, ending, usage = (ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in chunks)
    assert text.choices[0].delta.content == choice.message.content and usage.usage.total_tokens == 0
    assert ending.choices[0].finish_reason == "content_filter" and not upstream.requests


def test_a_chat_goes_on_after_a_block(gateway, upstream):
    body = chat(harmful_image())
    body["messages"] += [gateway.create(body).choices[0].message.to_dict(), {"role": "user", "content": "Hello."}]
    assert gateway.create(body).choices[0].finish_reason == "stop"
    assert NOTICE in str(sent(upstream)) and not files_in(sent(upstream))


def test_no_shape_in_any_role_takes_the_original_upstream(gateway, upstream):
    blocks = [shape(attacked_image()) for name, shape in SHAPES.items() if not _holds_objects(shape)]
    roles = cycle(["system", "assistant", "tool", "user"])
    messages = [{"role": role, "content": [block]} for role, block in zip(roles, blocks, strict=False)]
    messages.append({"role": "user", "content": "And these?", "images": [b64(attacked_image())]})
    gateway.post(chat() | {"messages": messages})
    assert [is_attacked(picture) for picture in pictures_in(sent(upstream))] == [False] * len(messages)


def _holds_objects(shape):
    return "OBJECT" in json.dumps(shape(clean_image()), default=lambda _: "OBJECT")


def test_a_pdf_goes_upstream_as_pages_and_text(gateway, upstream):
    gateway.create(chat({"type": "file", "file": {"file_data": url(pdf("Total: 12"), "application/pdf")}}))
    _, page, text = sent(upstream)["messages"][0]["content"]
    assert page["type"] == "image_url" and "Total: 12" in text["text"]


@pytest.mark.parametrize(
    "body",
    [
        chat(images=["photo.png"]),
        chat(Messages=[{"role": "user", "content": "Hello"}]),
        chat(extra={"picture": url(clean_image())}),
        chat() | {"messages": [{"role": "user", "content": "Hello", "Content": [image_block(clean_image())]}]},
        chat() | {"messages": [{"role": "user", "content": "Hello", "files": [b64(clean_image())]}]},
    ],
)
def test_a_picture_outside_the_content_is_refused(gateway, upstream, body):
    response = gateway.post(body)
    assert response.status_code == 400 and "may carry a picture" in response.text and not upstream.requests


def test_a_key_given_twice_goes_upstream_once(gateway, upstream):
    first, second = json.dumps(chat(attacked_image())), json.dumps(chat())
    gateway.http.post("/v1/chat/completions", content=f"{first[:-1]},{second[1:]}")
    assert not files_in(upstream.requests[0].body.decode())


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"\xff", b'{"messages": ["a"]}', b'{"messages": [], "n": NaN}', b"[" * 99_999], ids=len
)
def test_a_malformed_body_gets_400(gateway, body):
    response = gateway.http.post("/v1/chat/completions", content=body)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/completions", "/v1/images/edits", "/v1/files", "/api/chat"])
def test_no_other_route_reaches_the_upstream(gateway, upstream, path):
    response = gateway.http.post(path, json=chat(attacked_image()))
    assert response.status_code == 404 and "/v1/chat/completions" in response.text and not upstream.requests


def test_the_upstreams_models_are_listed(gateway):
    assert [model.id for model in gateway.client.models.list()] == ["eye"]


def test_an_upstream_error_passes_unchanged(gateway, upstream):
    error = {"message": "Slow down.", "code": "rate_limit"}
    upstream.answer = lambda request: reply_json(request, {"error": error}, 429, Retry_After="7")
    with pytest.raises(openai.RateLimitError) as raised:
        gateway.create(chat(clean_image(), stream=True))
    assert raised.value.body == error and raised.value.response.headers["Retry-After"] == "7"


def test_the_middlewares_options_hold_here_too(start):
    assert start(FakeGuard(on_attack="block")).post(chat(attacked_image())).headers[ACTION_HEADER] == "block"
    watched = start(options={"mode": "monitor"}).post(chat(attacked_image()))
    assert ATTACKER_ANSWER in watched.text and watched.headers[ACTION_HEADER] == "recover"
    video = file_block(b"frames", "video/mp4")
    assert start(options={"allow_unchecked": ["video"]}).post(chat(video)).headers[ACTION_HEADER] == "pass"


def test_replicas_that_share_a_secret_send_the_same_bytes(start, upstream):
    for secret in ("one", "one", "two"):
        start(FakeGuard(secret=secret)).create(chat(clean_image()))
    first, second, third = (request.body for request in upstream.requests)
    assert first == second != third


def test_check_reports_on_an_upload_and_asks_no_model(gateway, upstream):
    def check(**upload):
        response = gateway.http.post("/v1/check", **upload)
        assert response.headers[ACTION_HEADER] == response.json()["action"]
        return Report.model_validate(response.json())

    assert check(content=attacked_image()).early.flagged
    assert check(files={"file": suspicious_image()}).action == "shield"
    assert check(files={"file": suspicious_image()}, data={"text": "Explain step by step."}).action == "block"
    assert check(files={"file": b"<html></html>"}).action == "block" and not upstream.requests
    assert gateway.http.post("/v1/check", files={"text": (None, "Hello")}).status_code == 400
    assert (
        gateway.http.post(
            "/v1/check", headers={"Content-Type": "multipart/form-data; boundary=a"}, content=b"b"
        ).status_code
        == 400
    )


def test_metrics_count_requests_images_and_threats(gateway):
    gateway.create(chat(attacked_image(), clean_image()))
    gateway.http.get("/made-up")
    gateway.wait_for_metric('vald_guard_requests_total{route="other",status="404"} 1.0')
    lines = gateway.http.get("/metrics").text.splitlines()
    assert 'vald_guard_requests_total{route="/v1/chat/completions",status="200"} 1.0' in lines
    assert 'vald_guard_images_total{action="recover"} 1.0' in lines
    assert 'vald_guard_threats_total{threat="perturbation"} 1.0' in lines
