"""Whatever a client sends, the gateway itself doesn't fail, and no original image goes upstream."""

import json
import sys

from hypothesis import given
from hypothesis import strategies as st

from tests.gateway.upstreams import chat
from tests.integrations.blocks import b64
from tests.integrations.junk import contents, junk
from vald_guard.apps.gateway.app import LARGE_BODY
from vald_guard.testing import clean_image, image_block

MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "tool", "system", None, []]), "content": contents() | junk()},
    optional={"images": junk(), "tool_call_id": st.sampled_from(["1", "\ud800", {}])},
)


def status_of(gateway, text):
    return gateway.http.post("/v1/chat/completions", content=text).status_code


def test_any_messages_get_an_answer_or_a_400(gateway, upstream):
    upstream.answer = lambda request: request.reply(b"{}")

    @given(st.lists(MESSAGES, max_size=3), junk(), junk())
    def holds(messages, model, options):
        body = {"model": model, "messages": messages, "stream": options, "stream_options": options}
        assert status_of(gateway, json.dumps(body)) in (200, 400)

    holds()
    assert upstream.requests


def test_no_depth_of_nesting_is_a_fault(gateway, upstream):
    upstream.answer = lambda request: request.reply(b"{}")
    depths = range(sys.getrecursionlimit() - 80, sys.getrecursionlimit(), 2)
    bodies = ['{"messages": [], "tools": ' + "[" * depth + "]" * depth + "}" for depth in depths]
    assert {status_of(gateway, padding + body) for body in bodies for padding in ("", " " * LARGE_BODY)} <= {200, 400}


def test_a_large_body_is_checked_like_any_other(gateway, upstream):
    assert gateway.post(chat(image_block(clean_image()), user="a" * LARGE_BODY)).is_success
    assert b64(clean_image()).encode() not in upstream.requests[0].body
