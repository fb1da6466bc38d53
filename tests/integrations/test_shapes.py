"""No shape of block, in any role, takes an unchecked picture to the model."""

import copy
import io
import sys
import zipfile

import pytest
from langchain_core.messages import HumanMessage

from tests.images.carriers import NOISE, SVG, page, saved
from tests.integrations.blocks import (
    NESTED_SHAPES,
    NOTICE,
    ROLES,
    SHAPES,
    anthropic,
    b64,
    file_block,
    files_in,
    pdf,
    pictures_in,
    tool_turn,
    url,
    user,
)
from vald_guard.messages.shapes import MAX_NESTING
from vald_guard.testing import (
    TRUE_ANSWER,
    attacked_image,
    clean_image,
    harmful_image,
    image_block,
    is_attacked,
)
from vald_guard.testing.samples import SIZE

ATTACKED, CLEAN, HARMFUL = attacked_image(), clean_image(), harmful_image()
MP4 = b"\0\0\0\x18ftypmp42" + bytes(32)


def archive(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, "content")
    return buffer.getvalue()


@pytest.mark.parametrize("shape", SHAPES)
def test_an_attack_in_any_shape_and_role_is_recovered(protect, shape):
    messages = [make([SHAPES[shape](ATTACKED)]) for make in ROLES.values()]
    safe = protect(*messages).messages
    if shape == "computer_call_output":  # The tool's message is followed by a note.
        assert TRUE_ANSWER in safe.pop(list(ROLES).index("tool") + 1).content
    for message in safe:
        (picture,) = pictures_in(message)
        assert picture.size == SIZE and not is_attacked(picture)
        assert TRUE_ANSWER in str(message.content)
        assert "example.com" not in str(message.content)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_harmful_image_in_any_shape_is_withheld(protect, shape):
    outcome = protect(*tool_turn([SHAPES[shape](HARMFUL)]))
    assert outcome.refusal is None
    if shape == "computer_call_output":  # It can hold nothing but an image, so the notice is one.
        assert [picture.size for picture in pictures_in(outcome.messages)] == [(768, 384)]
    else:
        assert not files_in(outcome.messages) and NOTICE in str(outcome.messages[-1].content)


@pytest.mark.parametrize("shape", NESTED_SHAPES)
def test_a_nested_image_keeps_its_providers_shape(protect, shape):
    def outline(value):
        if isinstance(value, dict):
            return {key: item if key == "type" else outline(item) for key, item in value.items()}
        return [outline(item) for item in value] if isinstance(value, list) else type(value)

    block = NESTED_SHAPES[shape](CLEAN)
    (message,) = protect(HumanMessage([block])).messages
    assert outline(message.content) == outline([block])
    assert files_in(message) != [CLEAN]


def test_the_callers_messages_are_not_changed(protect):
    messages = [user(*(shape(ATTACKED) for name, shape in SHAPES.items() if "PIL" not in name))]
    before = copy.deepcopy(messages)
    protect(*messages)
    assert messages == before


def test_ollamas_list_of_images_is_checked(protect):
    images = [b64(ATTACKED), CLEAN, image_block(HARMFUL), "/etc/hostname"]
    message, _ = protect(HumanMessage("Look.", additional_kwargs={"images": images}), HumanMessage("Well?")).messages
    assert len(message.additional_kwargs["images"]) == 2
    assert not {ATTACKED, CLEAN} & set(files_in(message))
    assert message.content.startswith("Look.") and TRUE_ANSWER in message.content and message.content.count(NOTICE) == 2


def test_a_screenshot_given_as_a_tools_whole_content_is_checked(protect):
    messages = tool_turn(url(ATTACKED), additional_kwargs={"type": "computer_call_output"})
    *_, result, note = protect(*messages).messages
    assert TRUE_ANSWER in note.content
    assert result.content[0]["type"] == "input_image" and not is_attacked(*pictures_in(result))


def test_options_stay_with_the_image(protect):
    caching = {"cache_control": {"type": "ephemeral"}}
    openai = {"type": "image_url", "image_url": {"url": url(CLEAN), "detail": "low"}, "uuid": "old", **caching}
    responses = {"type": "input_image", "image_url": url(CLEAN), "detail": "high"}
    _, first, second, third = protect(user(openai, anthropic(CLEAN) | caching, responses)).messages[0].content
    assert first.keys() == {"type", "image_url", "cache_control"} and first["image_url"]["detail"] == "low"
    assert second["cache_control"] == caching["cache_control"]
    assert third["extras"] == {"detail": "high"}


UNREADABLE = [
    ("file_id", {"type": "image", "file_id": "file-1"}),
    ("file_id", {"type": "image", "source_type": "id", "id": "file-1"}),
    ("file_id", {"type": "file", "file": {"file_id": "file-1"}}),
    ("file_id", {"type": "document", "source": {"type": "file", "file_id": "file-1"}}),
    ("storage", {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://bucket/a.png"}}}}),
    ("storage", {"type": "media", "file_uri": "gs://bucket/a.png", "mime_type": "image/png"}),
    ("video", {"type": "video_url", "video_url": {"url": "https://example.com/a.mp4"}}),
    ("video", {"type": "video", "base64": b64(b"frames"), "mime_type": "video/mp4"}),
    ("video", file_block(MP4, "text/plain")),
    ("file", file_block(archive("word/document.xml", "word/media/image1.png"), "application/zip")),
    ("file", file_block(b"<?xml version='1.0'?>\n<svg></svg>", "text/plain")),
    ("file", file_block(b"\0\0\0\x0cjP  \r\n\x87\n", "application/octet-stream")),
    ("file", file_block(b"notes", "text/plain") | {"url": "https://example.com/a.png"}),
    ("file", file_block(b"notes", "text/plain") | {"extras": {"preview": b64(CLEAN)}}),
    ("file", file_block(saved("TGA"), "application/octet-stream")),
    ("file", file_block(NOISE, "application/octet-stream")),
    ("file", file_block(page(CLEAN), "text/html")),
    ("file", {"type": "text", "text": f"![logo]({url(SVG.encode(), 'image/svg+xml')})"}),
    ("unknown", {"type": "image"}),
    ("unknown", {"type": "image", "filename": "a.png"}),
    ("unknown", {"type": "image_embeds", "image_embeds": "AAAA"}),
    ("unknown", {"type": "hologram", "payload": {"frames": [b64(CLEAN)]}}),
]


@pytest.mark.parametrize(("kind", "block"), UNREADABLE)
def test_what_cant_be_read_is_blocked_unless_the_app_allows_its_kind(protect, kind, block):
    message = user(block)
    outcome = protect(message)
    assert f"add '{kind}' to `allow_unchecked`" in outcome.refusal
    assert block not in outcome.messages[0].content

    outcome = protect(message, allow_unchecked=[kind])
    assert outcome.refusal is None and outcome.messages[0] is message
    assert "unchecked" in outcome.verdict["reports"][0]["reasons"][0]


@pytest.mark.parametrize("key", ["path", "image", "url"])
def test_a_path_is_never_opened(protect, tmp_path, key):
    (path := tmp_path / "photo.png").write_bytes(CLEAN)
    outcome = protect(user({"type": "image", key: str(path)}))
    assert "never opened" in outcome.refusal and str(path) not in str(outcome.messages)


@pytest.mark.parametrize(
    "block",
    [
        file_block(b"name,count\nball,1\n", "text/csv"),
        file_block(b"A PDF starts with %PDF-1.7.", "image/png"),
        file_block(archive("xl/workbook.xml", "docProps/thumbnail.jpeg"), "application/zip"),
        {"type": "input_audio", "input_audio": {"data": b64(b"RIFF\0\0\0\0WAVEfmt "), "format": "wav"}},
        {"type": "audio", "base64": b64(MP4), "mime_type": "audio/mp4"},
        {"type": "input_audio", "input_audio": {"data": b64(NOISE), "format": "pcm16"}},
        {"type": "audio", "id": "audio-1"},
        {"type": "text-plain", "text": "Notes.", "mime_type": "text/plain"},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Some notes."}},
        {"type": "resource", "resource": {"uri": "file:///notes.txt", "text": "Notes."}},
        {"type": "text", "text": url(CLEAN), "cache_control": {"type": "ephemeral"}, "image_url": None},
        {"type": "tool_use", "id": "1", "name": "crop", "input": {"image": "a.png", "type": "image"}},
        {"type": "computer_call", "action": {"type": "screenshot"}},
        {"type": "tool_result", "tool_use_id": "1", "content": "Done."},
        {"type": "thinking", "thinking": "The image...", "signature": "abcd"},
    ],
)
def test_a_block_without_a_picture_passes_untouched(protect, guard, block):
    message = user(block)
    outcome = protect(message)
    assert outcome.messages[0] is message and not outcome.verdict["reports"] and not guard.readings


def test_nesting_has_a_limit(protect):
    def nested(levels):
        block = anthropic(CLEAN)
        for _ in range(levels):
            block = {"type": "non_standard", "value": block}
        return user(block)

    assert len(files_in(protect(nested(MAX_NESTING - 1)).messages)) == 1
    assert f"nested more than {MAX_NESTING} levels" in protect(nested(5000)).refusal


def test_a_pdf_after_padding_gives_way_to_its_pages(protect):
    (message,) = protect(user(file_block(b" " * 1100 + pdf("Total: 12"), "application/octet-stream"))).messages
    assert len(files_in(message)) == 1 and "Total: 12" in message.text


def test_a_tools_block_with_only_a_file_name_is_no_picture(protect):
    messages = tool_turn([{"type": "image", "filename": "chart.png", "mime_type": "image/png", "width": 640}])
    outcome = protect(*messages)
    assert outcome.messages[-1] is messages[-1] and not outcome.verdict["reports"]


def test_a_path_in_a_tools_block_goes_on_as_text(protect):
    outcome = protect(*tool_turn([{"type": "image", "path": "/out/chart.png"}]))
    assert outcome.messages[-1].content == [{"type": "text", "text": '{"type": "image", "path": "/out/chart.png"}'}]
    assert outcome.verdict["action"] == "pass" and not outcome.verdict["reports"]


@pytest.mark.parametrize("more", [{"file_id": "file-1"}, {"title": "https://example.com/a.png"}, {"alt": b64(CLEAN)}])
def test_a_file_name_excuses_nothing_beside_it(protect, more):
    outcome = protect(*tool_turn([{"type": "image", "filename": "chart.png", **more}]))
    assert NOTICE in outcome.messages[-1].text


@pytest.mark.parametrize(("pictures", "calls_each"), [([], 8), ([CLEAN], 100)], ids=["alone", "before a picture"])
def test_a_text_message_costs_a_few_calls_however_many_there_are(protect, pictures, calls_each):
    def calls(count):
        messages, events = [*(HumanMessage(f"Is x = {n}?") for n in range(count)), user(*pictures)], []
        sys.setprofile(lambda frame, event, _: event == "call" and events.append(event))
        try:
            protect(*messages)
        finally:
            sys.setprofile(None)
        return len(events)

    calls(0)
    assert calls(2000) - calls(0) < 2000 * calls_each
