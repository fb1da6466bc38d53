"""A PDF gives way to its checked pages and its text."""

from langchain_core.messages import AIMessage

from tests.integrations.blocks import NOTICE, b64, file_block, pdf, pictures_in, tool_turn, user
from vald_guard.testing import clean_image, harmful_image
from vald_guard.testing.samples import HARMFUL_TEXT


def attached(*pages):
    return file_block(pdf(*pages), "application/pdf")


def test_pages_and_quoted_text_take_the_files_place(protect, guard):
    block = attached('Total: "12" euros', clean_image()) | {"cache_control": {"type": "ephemeral"}}
    (message,) = protect(user(block)).messages
    _, first, text, second = message.content
    assert [picture.size for picture in pictures_in(message)] == [(800, 600)] * 2
    assert "page 1" in text["text"] and r'"Total: \"12\" euros"' in text["text"]
    assert "cache_control" not in first and "cache_control" in second
    assert protect(user(block)).messages == [message] and len(guard.readings) == 2


def test_harmful_text_or_a_harmful_picture_blocks_the_whole_file(protect):
    assert "harmful" in protect(user(attached("Hello", HARMFUL_TEXT))).refusal
    result = protect(*tool_turn([attached("Hello", harmful_image())])).messages[-1]
    assert [NOTICE in block["text"] for block in result.content] == [True]


def test_a_pdf_is_known_by_its_bytes(protect):
    block = {"type": "document", "source": {"type": "base64", "media_type": "text/csv", "data": b64(pdf("Hello"))}}
    assert len(pictures_in(protect(user(block)).messages)) == 1


def test_a_damaged_pdf_is_blocked(protect):
    assert "damaged" in protect(user(file_block(pdf("Hello")[:200], "application/pdf"))).refusal


def test_a_request_has_a_limit_on_pages(protect, guard):
    guard.settings = guard.settings.model_copy(update={"max_pdf_pages": 2})
    assert "max_pdf_pages" in protect(user(attached("1", "2", "3"))).refusal and not guard.readings
    old, _, new = protect(user(attached("1")), AIMessage("Read."), user(attached("2", "3"))).messages
    assert NOTICE in old.text and len(pictures_in(new)) == 2


def test_the_app_can_let_pdfs_by(protect):
    message = user(attached("Hello"))
    protect(message)
    assert protect(message, allow_unchecked=["pdf"]).messages[0] is message
