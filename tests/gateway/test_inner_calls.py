"""The gateway's own calls to the upstream."""

import json

import pytest

from tests.gateway.upstreams import chat, describe, is_from_guard, reply_json
from tests.models.providers import bodies, say
from vald_guard.apps.gateway.app import ACTION_HEADER
from vald_guard.testing import attacked_image

ROUTING = {"provider": {"zdr": True}, "providerOptions": {"gateway": {"zeroDataRetention": True}}, "no-log": True}
APPS = {
    "tools": [{"type": "function", "function": {"name": "pay"}}],
    "parallel_tool_calls": False,
    "plugins": [{"id": "web"}],
    "response_format": {"type": "json_object"},
    "stream": True,
    "stream_options": {"include_usage": True},
    "max_completion_tokens": 1,
    "n": 2,
}


def inner(upstream):
    return list(filter(is_from_guard, upstream.requests))


def test_routing_and_any_credential_go_along_and_the_apps_options_do_not(gateway, upstream):
    headers = {"X-Unheard-Of": "secret", "Idempotency-Key": "once", "X-Request-Id": "7"}
    gateway.post(chat(attacked_image(), store=True, metadata={"a": "b"}, **ROUTING, **APPS), headers=headers)
    assert len(inner(upstream)) == 4
    for request in inner(upstream):
        assert [request.headers[name] for name in headers] == ["secret", None, None]
        body = json.loads(request.body)
        del body["messages"]
        assert body == ROUTING | {"model": "eye", "store": False, "max_tokens": 256, "temperature": 0}


def test_a_client_keeps_its_recoveries_between_turns_and_shares_them_with_no_other(gateway, upstream):
    for turn, key in enumerate(["ann", "ann", "bob", "ann"]):
        ids = dict.fromkeys(["X-Request-Id", "traceparent", "X-Amzn-Trace-Id", "x-stainless-retry-count"], str(turn))
        body = chat(attacked_image(), seed=turn, metadata={"trace_id": turn, "tags": ["eu"]}, **ROUTING)
        gateway.post(body, headers=ids | {"X-Unheard-Of": key})
    assert [request.headers["X-Unheard-Of"] for request in inner(upstream)] == ["ann"] * 4 + ["bob"] * 4


@pytest.mark.parametrize(("pause", "refusals", "tries"), [("0", 1, 2), ("0", 9, 3), ("3600", 1, 1)])
def test_a_busy_upstream_is_tried_again_if_it_will_soon_be_free(gateway, upstream, pause, refusals, tries):
    def count(request):
        return [one.body for one in upstream.requests].count(request.body)

    def busy(request):
        if is_from_guard(request) and count(request) <= refusals:
            return reply_json(request, {}, 429, Retry_After=pause)
        describe(request)

    upstream.answer = busy
    gateway.post(chat(attacked_image()))
    assert set(map(count, inner(upstream))) == {tries}
    assert (b"recovered" in upstream.requests[-1].body) == (tries > refusals)


@pytest.mark.parametrize(("name", "most"), [("my-deployment", 3), ("openai/gpt-5-mini", 0), ("o3", 0)])
def test_a_reasoning_model_draws_a_400_at_first_or_never(gateway, upstream, name, most):
    upstream.answer = lambda request: reply_json(request, {}, 400) if is_from_guard(request) else describe(request)
    for seed in range(2):
        gateway.post(chat(attacked_image(seed), model=name))
        assert b"recovered" in upstream.requests[-1].body
    assert len(inner(upstream)) <= most
    assert {body["max_completion_tokens"] for body in bodies(upstream)[-4:-1]} == {4352}


def test_a_400_for_another_cause_teaches_nothing(gateway, upstream):
    upstream.answer = lambda request: reply_json(request, {}, 400)
    gateway.post(chat(attacked_image()))
    upstream.answer, upstream.requests[:] = describe, []
    gateway.post(chat(attacked_image()))
    assert len(inner(upstream)) == 4


@pytest.mark.parametrize("ending", ["cut", "refused"])
def test_identical_replies_that_are_no_answer_clear_nothing(gateway, upstream, ending):
    upstream.answer = lambda request: say(request, "It shows a", ending)
    assert gateway.post(chat(attacked_image())).headers[ACTION_HEADER] == "recover"
    assert b"It shows a" not in upstream.requests[-1].body
