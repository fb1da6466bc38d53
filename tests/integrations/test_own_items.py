"""The model's own earlier items, read and sent again by real clients, keep all but their pixels."""

import json

import pytest
from anthropic.types import MessageParam
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from tests.images.pdfs import page_texts
from tests.integrations.blocks import NOTICE, b64, files_in, pdf, pictures_in, url
from tests.integrations.test_providers import exhausted
from tests.servers import serving
from vald_guard import GuardedChatModel, guard_node
from vald_guard.testing import TRUE_ANSWER, attacked_image, clean_image, harmful_image, is_attacked
from vald_guard.testing.samples import SIZE

USAGE = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
SIGNATURE = b64(b"signed by the provider")
ANTHROPIC, RESPONSES = TypeAdapter(MessageParam), TypeAdapter(ResponseInputItemParam)
LETTERED = (768, 384)
IMAGES = pytest.mark.parametrize("image", [clean_image, attacked_image, harmful_image])


@pytest.fixture(params=["wrapper", "node"])
def replayed(request, guard, model):
    """The request in which a client sends its reply back: without the guard, and with it."""

    def replay(client, reply):
        with serving(lambda asked: asked.reply(json.dumps(reply).encode(), Content_Type="application/json")) as server:
            chat = client(server.url)
            history = [HumanMessage("Draw it."), chat.invoke("Draw it."), HumanMessage("Again.")]
            chat.invoke(history)
            own = type(guard)(model=model)
            if request.param == "wrapper":
                GuardedChatModel(model=chat, guard=own).invoke(history)
            else:
                safe = guard_node(own).invoke({"messages": history})["messages"]
                assert "messages" not in guard_node(own).invoke({"messages": safe})
                chat.invoke(safe)
        return [json.loads(asked.body) for asked in server.requests[1:]]

    return replay


def openai_items(replayed, version, item, **options):
    """The item as it was sent with and without the guard, and everything that was sent with it."""
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    reply = {"id": "resp_1", "model": "eye", "status": "completed", "output": [reasoning, item], "usage": USAGE}
    options |= {"model": "eye", "api_key": "test", "use_responses_api": True, "output_version": version}
    plain, guarded = (body["input"] for body in replayed(lambda at: ChatOpenAI(base_url=at, **options), reply))
    ids = [one.get("id") for one in guarded]
    assert ids.index(item["id"]) == ids.index("rs_1") + 1 or version == "v0"
    assert [one["id"] for one in plain if "id" in one] == list(filter(None, ids))
    return *(next(one for one in sent if one.get("id") == item["id"]) for sent in (plain, guarded)), guarded


def generated(data):
    item = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "size": "1024x1024"}
    return item | {"result": b64(data), "output_format": "png"}


@IMAGES
@pytest.mark.parametrize("version", ["responses/v1", "v1"])
def test_a_generated_image_is_sent_whole_with_a_copy(replayed, version, image):
    before, after, sent = openai_items(replayed, version, generated(image()), store=False)
    exhausted(RESPONSES.validate_python(after))
    assert after.keys() == before.keys() and after["result"] != before["result"]
    assert all(after[key] == before[key] for key in after.keys() - {"result", "output_format"})
    written = "png" if after["result"].startswith("iVBOR") else "jpeg"
    assert after.get("output_format", written) == written
    (picture,) = pictures_in(after)
    assert not is_attacked(picture) and picture.size == (LETTERED if image is harmful_image else SIZE)
    assert (NOTICE in str(sent), TRUE_ANSWER in str(sent)) == (image is harmful_image, image is attacked_image)


@pytest.mark.parametrize("version", ["v0", "responses/v1", "v1"])
def test_a_stored_generated_image_is_still_sent_by_its_id(replayed, version):
    before, after, _ = openai_items(replayed, version, generated(clean_image()))
    assert after == before


def test_a_reference_to_a_generated_image_passes(protect):
    message = AIMessage([{"type": "image_generation_call", "id": "ig_1"}])
    assert protect(message).messages[0] is message


@IMAGES
@pytest.mark.parametrize("version", ["v0", "responses/v1", "v1"])
def test_the_code_interpreters_picture_is_checked_in_its_place(replayed, version, image):
    outputs = [{"type": "logs", "logs": "Drawn."}, {"type": "image", "url": url(image())}]
    item = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "c", "code": "plot()", "status": "completed"}
    before, after, _ = openai_items(replayed, version, item | {"outputs": outputs})
    exhausted(RESPONSES.validate_python(after))
    assert after | {"outputs": outputs} == before and after["outputs"][0] == outputs[0]
    assert [is_attacked(picture) for picture in pictures_in(after)] == ([] if image is harmful_image else [False])
    assert image() not in files_in(after)
    assert (NOTICE in str(after), TRUE_ANSWER in str(after)) == (image is harmful_image, image is attacked_image)


def anthropic_result(replayed, version, tool, content):
    call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": tool, "input": {"url": "https://example.com/a"}}
    result = {"type": f"{tool}_tool_result", "tool_use_id": "srvtoolu_1", "content": content}
    reply = {"id": "1", "type": "message", "role": "assistant", "model": "eye", "usage": USAGE}
    reply |= {"content": [call, result, {"type": "text", "text": "Here."}], "stop_reason": "end_turn"}
    options = {"model": "eye", "api_key": "test", "max_tokens": 64, "output_version": version}
    plain, guarded = (body["messages"][1] for body in replayed(lambda at: ChatAnthropic(base_url=at, **options), reply))
    exhausted(ANTHROPIC.validate_python(guarded))
    before, after = plain["content"], guarded["content"]
    assert (after[0], after[1] | {"content": None}, after[-1]) == (before[0], before[1] | {"content": None}, before[-1])
    return after[1]["content"]


@pytest.mark.parametrize("image", [clean_image, harmful_image])
@pytest.mark.parametrize("version", ["v0", "v1"])
def test_a_fetched_pdf_is_checked_in_its_place(replayed, version, image):
    source = {"type": "base64", "media_type": "application/pdf", "data": b64(pdf("Total: 12", image()))}
    document = {"type": "document", "title": "Bill", "citations": {"enabled": True}, "source": source}
    fetched = {"type": "web_fetch_result", "url": "https://example.com/a", "retrieved_at": "today", "content": document}
    after = anthropic_result(replayed, version, "web_fetch", fetched)
    assert after | {"content": after["content"] | {"source": source}} == fetched and source["data"] not in str(after)
    if image is harmful_image:
        assert NOTICE in after["content"]["source"]["data"]
    else:
        assert page_texts(after["content"]["source"]["data"]) == ["Total: 12", ""]


@IMAGES
@pytest.mark.parametrize("version", ["v0", "v1"])
def test_an_image_that_code_execution_viewed_is_checked_in_its_place(replayed, version, image):
    viewed = {"type": "text_editor_code_execution_view_result", "file_type": "image", "content": b64(image())}
    after = anthropic_result(replayed, version, "text_editor_code_execution", viewed)
    if image is harmful_image:
        assert after["file_type"] == "text" and NOTICE in after["content"]
    else:
        assert after["content"] != viewed["content"] and not is_attacked(*pictures_in(after))


@IMAGES
@pytest.mark.parametrize("version", ["v0", "v1"])
def test_gemini_gets_its_signatures_back(replayed, version, image):
    parts = [{"text": "Here."}, {"inlineData": {"mimeType": "image/png", "data": b64(image())}}]
    content = {"role": "model", "parts": [part | {"thoughtSignature": SIGNATURE} for part in parts]}
    options = {"model": "gemini-3-pro-image-preview", "api_key": "test", "vertexai": False, "output_version": version}
    reply = {"candidates": [{"content": content, "finishReason": "STOP"}]}
    bodies = replayed(lambda at: ChatGoogleGenerativeAI(base_url=at, **options), reply)
    before, after = (body["contents"][1]["parts"] for body in bodies)
    assert after[0] == before[0] and after[0]["thoughtSignature"] == SIGNATURE
    assert before[1]["inlineData"]["data"] not in str(after)
    if version == "v0":
        assert after[1].keys() == before[1].keys() and after[1]["thoughtSignature"] == SIGNATURE
    else:  # LangChain itself leaves the signature out of its standard block for an image.
        assert after[1].keys() == ({"text"} if image is harmful_image else before[1].keys())


@pytest.mark.parametrize("image", [attacked_image, harmful_image])
@pytest.mark.parametrize(
    "shape",
    [
        lambda data: {"type": "media", "data": data, "mime_type": "image/png", "extras": {"signature": SIGNATURE}},
        lambda data: {"type": "image", "base64": data, "mime_type": "image/png", "extras": {"signature": SIGNATURE}},
        lambda data: {
            "type": "non_standard",
            "value": {"inline_data": {"data": data, "mime_type": "image/png"}, "thought_signature": SIGNATURE},
        },
    ],
    ids=["media", "standard", "native"],
)
def test_any_signed_part_keeps_its_shape(protect, shape, image):
    block = protect(AIMessage([shape(b64(image()))])).messages[0].content[0]
    (copy,) = files_in(block)
    expected = json.dumps(shape(b64(copy))).replace("image/png", "image/png" if b"PNG" in copy[:4] else "image/jpeg")
    assert block == json.loads(expected) and copy != image()
