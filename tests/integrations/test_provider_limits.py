"""Real clients against servers that enforce their provider's limits: what works without the guard works with it."""

import base64
import io
import json

import numpy as np
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrockConverse
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from PIL import Image

from tests.images.pdfs import page_texts
from tests.integrations.blocks import NOTICE, b64, file_block, pdf, pictures_in, tool_turn, url, user
from tests.integrations.test_node import THREAD, graph
from tests.integrations.test_providers import answer
from tests.servers import serving
from tests.text.pictures import photo
from vald_guard import GuardedChatModel, guard_node
from vald_guard.models.pdf_readers import reads_pdfs
from vald_guard.testing import FakeGuard, FakeVisionModel, attacked_image, image_block
from vald_guard.testing.samples import SUSPICIOUS_TEXT

PDF = "application/pdf"
LONG = pdf(*(f"Page {number} of the report" for number in range(1, 23)))
DESCRIBED = {"title": "The report", "context": "From finance", "citations": {"enabled": True}}


def blocks_of(request, kind):
    messages = json.loads(request.body)["messages"]
    return [block for message in messages for block in message["content"] if kind in block or kind in block.values()]


def bedrock(request):
    images, documents = (
        [len(base64.b64decode(block[kind]["source"]["bytes"])) for block in blocks_of(request, kind)]
        for kind in ("image", "document")
    )
    if len(images) > 20 or max(images, default=0) > 3_750_000 or max(documents, default=0) > 4_500_000:
        return request.reply(b'{"message": "Too large"}', 400)
    output = {"message": {"role": "assistant", "content": [{"text": "Fine."}]}}
    usage = {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}
    request.reply(json.dumps({"output": output, "stopReason": "end_turn", "usage": usage, "metrics": {}}).encode())


def within(most_bytes=32_000_000, most_images=100):
    def enforcing(request):
        is_over = len(request.body) > most_bytes or request.body.count(b"data:image") > most_images
        request.reply(b"{}", 413) if is_over else answer(request)

    return enforcing


def bedrock_client(url):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return ChatBedrockConverse(model="anthropic.eye", region_name="eu-west-1", base_url=url, **keys)


def anthropic_client(url):
    return ChatAnthropic(model="eye", base_url=url, api_key="test", max_tokens=64, max_retries=0)


def openai_client(url, **options):
    return ChatOpenAI(model="eye", base_url=url, api_key="test", max_retries=0, **options)


def sent(client, enforcing, message, guard=None, **options):
    """The request that the guard let through, once the server has taken the same one without it."""
    with serving(enforcing) as server:
        model = client(server.url, **options)
        model.invoke([message])
        reply = GuardedChatModel(model=model, guard=guard or FakeGuard()).invoke([message])
    assert reply.response_metadata["vald_guard"]["action"] != "block"
    return server.requests[-1], reply.response_metadata["vald_guard"]["reports"]


def grainy(side, quality, seed=0):
    """A JPEG that is saved harder than our copies are, so that a copy is larger."""
    grain = np.random.default_rng(seed).normal(0, 22, (side, side, 1))
    pixels = (np.asarray(photo(size=(side, side))) // 2 + 64 + grain).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


@pytest.mark.parametrize(
    "block",
    [
        {"type": "document", "source": {"type": "base64", "media_type": PDF, "data": b64(LONG)}, **DESCRIBED},
        file_block(LONG, PDF) | {"extras": DESCRIBED},
    ],
    ids=["native", "standard"],
)
def test_anthropic_gets_one_pdf_with_its_citations_title_and_context(block):
    with serving(answer) as server:
        anthropic_client(server.url).invoke([user(block)])
    (plain,), (guarded,) = (
        blocks_of(server.requests[0], "document"),
        blocks_of(sent(anthropic_client, within(), user(block))[0], "document"),
    )
    assert guarded["citations"] == {"enabled": True} and guarded | {"source": None} == plain | {"source": None}
    assert guarded["source"]["data"] != b64(LONG)
    assert page_texts(guarded["source"]["data"]) == [f"Page {number} of the report" for number in range(1, 23)]


@pytest.mark.parametrize(
    "block",
    [
        {"document": {"format": "pdf", "name": "report", "source": {"bytes": LONG}}},
        file_block(LONG, PDF) | {"name": "report"},
    ],
    ids=["native", "standard"],
)
def test_bedrock_gets_a_long_pdf_as_one_document(block):
    (document,) = blocks_of(sent(bedrock_client, bedrock, user(block))[0], "document")
    assert document["document"]["name"] == "report" and len(page_texts(document["document"]["source"]["bytes"])) == 22


def test_a_pdf_whose_pages_are_large_as_pictures_stays_within_bedrocks_limit():
    page = Image.open(io.BytesIO(grainy(1400, 10)))
    page.save(file := io.BytesIO(), "PDF", resolution=150, quality=10, save_all=True, append_images=[page] * 11)
    request, reports = sent(bedrock_client, bedrock, user(file_block(file.getvalue(), PDF) | {"name": "scan"}))
    assert len(blocks_of(request, "document")) == 1 and "less detail" in str(reports[0]["reasons"])


def test_a_photo_just_under_bedrocks_limit_stays_under_it_at_its_size():
    file = grainy(4000, 50)
    request, (report,) = sent(bedrock_client, bedrock, user(image_block(file, "image/jpeg")))
    assert 3_000_000 < len(file) < 3_750_000 and "compressed harder" in str(report["reasons"])
    assert pictures_in(request.body.decode())[0].size == (4000, 4000)


def test_copies_together_stay_within_a_limit_on_the_request(monkeypatch):
    monkeypatch.setattr("vald_guard.messages.forwarding.REQUEST_BYTES", (400_000, 32_000_000))
    message = user(*(image_block(grainy(700, 20, seed), "image/jpeg") for seed in range(4)))
    request, reports = sent(openai_client, within(400_000), message)
    assert len(pictures_in(request.body.decode())) == 4
    assert all(str(report["reasons"]).count("provider's limit") == 1 for report in reports)


def test_the_responses_api_gets_a_pdf_with_its_name():
    block = {"type": "input_file", "filename": "report.pdf", "file_data": f"data:{PDF};base64,{b64(pdf('Hello'))}"}
    request, _ = sent(openai_client, within(), user(block), use_responses_api=True)
    file = json.loads(request.body)["input"][0]["content"][-1]
    assert file["filename"] == "report.pdf" and page_texts(file["file_data"].partition(",")[2]) == ["Hello"]


def test_a_server_that_takes_one_image_can_be_sent_only_the_text():
    block = file_block(pdf("One", "Two"), PDF) | {"filename": "report.pdf"}
    request, _ = sent(openai_client, within(most_images=1), user(block), FakeGuard(pdf_as="text"))
    assert b"One" in request.body and b"Two" in request.body and b"base64" not in request.body


def test_a_provider_is_known_by_its_class_its_profile_or_its_address():
    models = [
        anthropic_client("http://127.0.0.1:9"),
        openai_client("https://api.openai.com/v1").bind(temperature=0),
        FakeVisionModel(profile={"pdf_inputs": True}),
        FakeVisionModel(),
        openai_client("http://127.0.0.1:9/v1"),
        openai_client("https://notopenrouter.ai/v1"),
    ]
    assert list(map(reads_pdfs, models)) == [True, True, True, False, None, None]


def test_a_node_knows_its_own_pdf_and_judges_it_again_beside_a_later_question(model):
    guard = FakeGuard(pdf_as="pdf")
    node = guard_node(guard, model=model)
    history = node.invoke({"messages": [user(file_block(pdf(SUSPICIOUS_TEXT, attacked_image()), PDF))]})["messages"]
    assert page_texts(history[0].content[1]["base64"]) == [SUSPICIOUS_TEXT, ""]
    history += [AIMessage("Read."), HumanMessage("Go on.")]
    again = guard_node(FakeGuard(pdf_as="pdf"), model=model).invoke({"messages": history})
    assert "messages" not in again and [report["page"] for report in again["vald_guard"]["reports"]] == [1, 2]
    later = node.invoke({"messages": [*history, AIMessage("Well."), HumanMessage("Explain it step by step.")]})
    assert NOTICE in later["messages"][0].text and "base64" not in str(later["messages"][0].content)


def test_a_note_on_an_earlier_screenshot_stays_beside_it_in_a_graphs_state(guard, model):
    shot = tool_turn(url(attacked_image()), additional_kwargs={"type": "computer_call_output"})
    graph(guard, model, checkpointer=InMemorySaver()).invoke(
        {"messages": [*shot, AIMessage("Seen."), "Go on."]}, THREAD
    )
    assert [message.type for message in model.calls[0].messages] == ["human", "ai", "tool", "human", "ai", "human"]
