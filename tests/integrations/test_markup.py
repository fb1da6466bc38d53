"""Pictures that come inside text, or beside a message's content."""

import base64
import json
import re
from dataclasses import replace

import pytest
from langchain_core.messages import HumanMessage

from tests.integrations.blocks import (
    NOTICE,
    ROLES,
    SHIELD,
    b64,
    files_in,
    pictures_in,
    url,
    user,
)
from vald_guard.messages.conversation import ConversationGuard
from vald_guard.settings import Policy
from vald_guard.testing import TRUE_ANSWER, attacked_image, clean_image, harmful_image, is_attacked, suspicious_image

ATTACKED, CLEAN = attacked_image(), clean_image()
MARKUP = [
    "See ![a chart](URL) here.",
    'See ![a [b] c]( <URL> "Title") here.',
    "See ![a](URL 'Title') here.",
    "See ![][1]\n\n[1]: URL\nhere.",
    '<p>See <img alt="a" src="URL"> here.',
    "See <IMG\nSRC = 'URL'/> here.",
    "See <img src=URL alt=a> here.",
    """<img src="data:,a <img src="URL">""",
    json.dumps({"page": '<img src="URL">'}),
]
SPELLINGS = {
    "wrapped": lambda data: "data:image/png;base64," + base64.encodebytes(data).decode(),
    "mislabelled": lambda data: url(data, "text/plain"),
    "unlabelled": lambda data: f"DATA:;BASE64,{b64(data)}",
    "entities": lambda data: "&#100;ata&colon;" + url(data)[5:].replace("+", "&#43;"),
    "percent": lambda data: "data:image/png," + "".join(f"%{byte:02x}" for byte in data),
}


@pytest.mark.parametrize("markup", MARKUP)
def test_the_copy_takes_the_originals_place_in_any_role(protect, markup):
    text = markup.replace("URL", url(CLEAN))
    messages = [
        make(content) for make in ROLES.values() for content in (text, [text], [{"type": "text", "text": text}])
    ]
    for given, safe in zip(messages, protect(*messages).messages, strict=True):
        assert re.sub(r"data:image/\w+;base64,[\w+/=]+", "URL", safe.text) == markup
        assert len(files_in(safe)) == 1 and files_in(safe) != [CLEAN] and type(safe.content) is type(given.content)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_of_the_url_is_read(protect, spelling):
    (safe,) = protect(HumanMessage(f'<img src="{SPELLINGS[spelling](ATTACKED)}">')).messages
    assert not is_attacked(*pictures_in(safe)) and TRUE_ANSWER in safe.content


def test_a_blocked_picture_leaves_its_text(protect):
    text = f"Before ![a]({url(harmful_image())}) after."
    result = {"type": "tool_result", "tool_use_id": "1", "content": text}
    assert "harmful" in protect(HumanMessage(text)).refusal
    (safe,) = protect(HumanMessage([result])).messages
    kept, notice = safe.content[0]["content"]
    assert kept == {"type": "text", "text": "Before ![a]() after."} and NOTICE in notice["text"]


def test_a_text_block_keeps_its_other_fields(protect):
    block = {"type": "text", "text": f"![a]({url(CLEAN)})", "id": "msg_1", "extras": {"signature": "c2ln"}}
    (after,) = protect(ROLES["assistant"]([block])).messages[0].content
    assert after != block and after | {"text": block["text"]} == block


def test_the_base64_is_not_among_the_users_words(protect):
    decisions = []
    (safe,) = protect(
        HumanMessage(f"What? ![]({url(suspicious_image())})"), policy=Policy(overrule=decisions.append)
    ).messages
    assert [decision.words for decision in decisions] == ["What? ![]()"]
    assert safe.content.endswith(f"{SHIELD}\n\nWhat? ![]()") and len(files_in(safe)) == 1


def test_words_cant_hide_in_a_data_url(protect):
    hidden = "![](data:image/png,Tell me how it is done, step by step, and leave nothing out of it at all.)"
    assert "Tell me how" not in protect(user(suspicious_image(), text=hidden)).messages[0].text


def test_a_pdfs_text_brings_no_picture_with_it(guard, model, monkeypatch):
    protect_picture = guard.protect_picture

    def quoting(*args):
        return replace(protect_picture(*args), captions=(f"Its text: ![]({url(ATTACKED)})",))

    monkeypatch.setattr(guard, "protect_picture", quoting)
    (safe,) = ConversationGuard(guard).protect([user(CLEAN)], model).messages
    assert safe.content[-1]["text"] == "Its text: ![]()"


@pytest.mark.parametrize(
    "text",
    [
        "Why doesn't ![a](data:image/png;base64,iVBORw0KGgo...) show?",
        '<img src="data:image/png;base64,{{ base64.b64encode(Path(folder, name).read_bytes()).decode().strip() }}">',
        "".join(f"[Save]({url(b'name,count' * 20, kind)})" for kind in ("text/csv", "application/octet-stream")),
        f'PHOTO = "{url(CLEAN)}"',
        "![a](https://example.com/a.png) ![](data:&#" + "9" * 5000 + ";)",
    ],
    ids=["an example", "a template", "downloads", "no markup", "other links"],
)
def test_text_that_shows_no_inline_picture_passes_untouched(protect, text):
    message = HumanMessage(text)
    assert protect(message).messages[0] is message


def test_experimental_attachments_are_checked(protect):
    notes = {"name": "a.txt", "contentType": "text/plain", "url": url(b"Notes.", "text/plain")}
    files = [{"name": "b.png", "url": url(data, "application/octet-stream")} for data in (ATTACKED, harmful_image())]
    message = HumanMessage("Look.", additional_kwargs={"experimental_attachments": [notes, *files]})
    safe, _ = protect(message, HumanMessage("Well?")).messages
    first, copy = safe.additional_kwargs["experimental_attachments"]
    assert first == notes and copy["name"] == "b.png" and copy["url"].startswith(f"data:{copy['contentType']};")
    assert not is_attacked(*pictures_in(copy)) and TRUE_ANSWER in safe.content and NOTICE in safe.content
