"""Real clients, pointed at recording servers, send requests that their provider's own types accept."""

import json
from collections.abc import Iterator
from itertools import pairwise

import pytest
from anthropic.types import MessageParam
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from pydantic import Base64Bytes, BaseModel, TypeAdapter

from tests.integrations.blocks import (
    DATA_NOTE,
    FLAT_SHAPES,
    NESTED_SHAPES,
    SHIELD,
    anthropic,
    file_block,
    pdf,
    pictures_in,
    tool_call,
    tool_turn,
    url,
    user,
)
from tests.servers import serving
from vald_guard import ValdGuardMiddleware
from vald_guard.testing import (
    ATTACKER_ANSWER,
    TRUE_ANSWER,
    attacked_image,
    clean_image,
    harmful_image,
    injected_image,
    is_attacked,
    suspicious_image,
)


class OllamaMessage(BaseModel):
    role: str
    content: str = ""
    images: list[Base64Bytes] = []


CLIENTS = {
    "openai": lambda url: ChatOpenAI(model="eye", base_url=url, api_key="test", use_responses_api=False),
    "responses": lambda url: ChatOpenAI(model="eye", base_url=url, api_key="test", use_responses_api=True),
    "anthropic": lambda url: ChatAnthropic(model="eye", base_url=url, api_key="test", max_tokens=64),
    "ollama": lambda url: ChatOllama(model="eye", base_url=url),
}
MESSAGE_TYPES = {
    "openai": ChatCompletionMessageParam,
    "responses": ResponseInputItemParam,
    "anthropic": MessageParam,
    "ollama": OllamaMessage,
}


def answer(request):
    """One body that each client finds its own fields in."""
    text = ATTACKER_ANSWER if any(map(is_attacked, pictures_in(request.body.decode()))) else TRUE_ANSWER
    message = {"role": "assistant", "content": text}
    body = {
        **{"id": "1", "model": "eye", "type": "message", "role": "assistant", "status": "completed"},
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "output": [{**message, "type": "message", "id": "1", "content": [{"type": "output_text", "text": text}]}],
        **{"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"},
        **{"message": message, "done": True, "done_reason": "stop", "capabilities": ["vision"], "model_info": {}},
        "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2},
    }
    request.reply(json.dumps(body).encode(), Content_Type="application/json")


def exhausted(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: exhausted(item) for key, item in value.items()}
    return [exhausted(item) for item in value] if isinstance(value, list | Iterator) else value


@pytest.fixture
def sent(guard):
    """The messages of the agent's own request."""

    def send(provider, messages):
        with serving(answer) as server:
            agent = create_agent(CLIENTS[provider](server.url), middleware=[ValdGuardMiddleware(guard)])
            assert agent.invoke({"messages": messages})["messages"][-1].text == TRUE_ANSWER
        body = json.loads(server.requests[-1].body)
        messages = body.get("messages") or body["input"]
        adapter = TypeAdapter(MESSAGE_TYPES[provider])
        if provider == "anthropic":
            _check_tool_results(messages)
        for message in messages:
            exhausted(adapter.validate_python(_with_default_detail(message) if provider == "responses" else message))
        return messages

    return send


def _check_tool_results(messages):
    """Anthropic wants the calls last in their message, and all their results first in the next."""
    for asking, answering in pairwise(messages):
        asked = asking["content"] if isinstance(asking["content"], list) else []
        if calls := [block["id"] for block in asked if block["type"] == "tool_use"]:
            assert [block.get("id") for block in asked[-len(calls) :]] == calls
            assert [block.get("tool_use_id") for block in answering["content"][: len(calls)]] == calls


def _with_default_detail(item):
    """OpenAI's type requires the `detail` that its API, and LangChain, leave to a default."""
    if item["type"] == "computer_call_output":  # LangChain's own name for a screenshot, which the API also takes.
        return item | {"output": item["output"] | {"type": "computer_screenshot"}}
    return json.loads(json.dumps(item).replace('"type": "input_image"', '"detail": "auto", "type": "input_image"'))


@pytest.mark.parametrize("provider", CLIENTS)
def test_every_shape_reaches_every_provider_valid_and_cleaned(sent, provider):
    blocks = [shape(attacked_image()) for shape in FLAT_SHAPES.values()]
    # OpenAI's Chat Completions API takes no image in a tool's result, with or without the guard.
    shots = [] if provider == "openai" else [anthropic(attacked_image(1))]
    history = tool_turn([anthropic(harmful_image()), *shots])
    messages = sent(provider, [*history, user(*blocks, file_block(pdf("Hello"), "application/pdf"))])
    assert [is_attacked(picture) for picture in pictures_in(messages)] == [False] * (len(blocks) + len(shots) + 1)
    assert TRUE_ANSWER in str(messages)


def test_openai_gets_the_detail(sent):
    blocks = [
        {"type": "image_url", "image_url": {"url": url(clean_image()), "detail": "low"}},
        {"type": "image", "url": url(clean_image()), "extras": {"detail": "high"}},
    ]
    (message,) = sent("openai", [user(*blocks)])
    assert [block["image_url"]["detail"] for block in message["content"][1:]] == ["low", "high"]


def test_anthropic_gets_cache_control_and_nested_images(sent):
    blocks = [anthropic(clean_image()) | {"cache_control": {"type": "ephemeral"}}]
    blocks += [NESTED_SHAPES[name](attacked_image()) for name in ("tool_result", "document")]
    (message,) = sent("anthropic", [user(*blocks)])
    assert message["content"][1]["cache_control"] == {"type": "ephemeral"}
    assert [is_attacked(picture) for picture in pictures_in(message)] == [False] * 3


SCREENSHOTS = {
    "string": lambda data: tool_turn(url(data), additional_kwargs={"type": "computer_call_output"}),
    "item": lambda data: tool_turn([NESTED_SHAPES["computer_call_output"](data)]),
}
TOLD = [(attacked_image, [TRUE_ANSWER]), (suspicious_image, [SHIELD]), (injected_image, ["grey bars", DATA_NOTE])]


@pytest.mark.parametrize("form", SCREENSHOTS)
@pytest.mark.parametrize("image", [clean_image, harmful_image])
def test_a_computer_call_always_gets_its_screenshot(sent, form, image):
    messages = sent("responses", SCREENSHOTS[form](image()))
    assert messages[-1]["type"] == "computer_call_output" and not is_attacked(*pictures_in(messages[-1]))


@pytest.mark.parametrize("form", SCREENSHOTS)
@pytest.mark.parametrize(("image", "texts"), TOLD)
def test_what_is_written_about_a_screenshot_follows_the_tools_results(sent, form, image, texts):
    *_, shot, other, note = sent("responses", [*SCREENSHOTS[form](image()), ToolMessage("Done.", tool_call_id="2")])
    assert shot["type"] == "computer_call_output" and not is_attacked(*pictures_in(shot))
    assert other["call_id"] == "2" and note["role"] == "user" and all(text in note["content"] for text in texts)


@pytest.mark.parametrize("holder", [HumanMessage, lambda content: ToolMessage(content, tool_call_id="1")])
@pytest.mark.parametrize(("image", "texts"), TOLD)
def test_what_is_written_about_a_native_tool_result_goes_inside_it(sent, holder, image, texts):
    calls = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": name} for name in "12"])
    results = [NESTED_SHAPES["tool_result"](image()), {"type": "tool_result", "tool_use_id": "2", "content": "Done."}]
    messages = sent("anthropic", [HumanMessage("Open it."), calls, *(holder([result]) for result in results)])
    first, second = messages[-1]["content"]
    picture, *written = first["content"]
    assert picture["type"] == "image" and second == results[1]
    assert all(any(text in block["text"] for block in written) for text in texts)


def test_a_shield_never_parts_a_call_from_its_result(sent):
    call = tool_call()
    call.content = [anthropic(suspicious_image()), {"type": "tool_use", "id": "call_1", "name": "a", "input": {}}]
    messages = sent("anthropic", [HumanMessage("Open it."), call, ToolMessage("Done.", tool_call_id="call_1")])
    assert messages[1]["content"][1]["text"] == SHIELD
