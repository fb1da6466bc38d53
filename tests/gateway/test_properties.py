"""Whatever a client sends, the gateway itself doesn't fail, and no original image goes upstream."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.gateway.upstreams import chat
from tests.integrations.blocks import b64, files_in, url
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


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"type": "photo_upload"}},
        {"metadata": {"mime_type": "image/png", "image_url": "https://example.com/a.png"}},
        {"event": {"type": "screenshot", "user": "7"}},
    ],
)
def test_a_field_that_only_speaks_of_pictures_goes_upstream(gateway, upstream, fields):
    assert gateway.post(chat(**fields)).is_success and json.loads(upstream.requests[0].body) == chat(**fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"note": url(clean_image(), "application/octet-stream")}},
        {"event": {"type": "photo", "link": "https://example.com/a.png"}},
        {"event": {"type": "image", "file_id": "file-1"}},
        {"experimental_attachments": [{"url": "https://example.com/a.png"}]},
    ],
)
def test_a_field_with_a_pictures_source_is_refused(gateway, upstream, fields):
    assert gateway.post(chat(**fields)).status_code == 400 and not upstream.requests


def test_pictures_in_markdown_and_beside_the_content_go_upstream_as_copies(gateway, upstream):
    files = [{"name": "a.png", "contentType": "image/png", "url": url(clean_image())}]
    message = {"role": "user", "content": f"See ![a]({url(clean_image())})", "experimental_attachments": files}
    assert gateway.post(chat(messages=[message])).is_success
    (sent,) = json.loads(upstream.requests[0].body)["messages"]
    assert sent.keys() == message.keys() and sent["content"].startswith("See ![a](data:image/")
    assert len(files_in(sent)) == 2 and clean_image() not in files_in(sent)
