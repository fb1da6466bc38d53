"""The gateway with its embedded model, and in front of a real Ollama server."""

import openai
import pytest

from tests.gateway.upstreams import chat
from tests.integrations.blocks import ATTACKED_CAT
from vald_guard import Guard
from vald_guard.apps.gateway.app import ACTION_HEADER
from vald_guard.lab.datasets import BUNDLED
from vald_guard.settings import DEFAULT_MODEL
from vald_guard.testing import TRUE_ANSWER, attacked_image, image_block, is_attacked


def streamed_text(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_with_no_upstream_the_guards_own_model_answers(start, guard):
    gateway = start(upstream=None)
    assert [model.id for model in gateway.client.models.list()] == [DEFAULT_MODEL]
    assert gateway.create(chat(attacked_image())).choices[0].message.content == TRUE_ANSWER
    assert streamed_text(gateway.create(chat(attacked_image(), stream=True))) == TRUE_ANSWER
    assert [is_attacked(*call.images) for call in guard.models.vision.calls] == [False, False]


@pytest.mark.parametrize(
    "fields", [{"tools": [{"type": "function"}]}, {"max_tokens": -1}, {"messages": []}, {"messages": [{"role": "a"}]}]
)
def test_the_embedded_model_refuses_what_it_cant_do(start, fields):
    assert start(upstream=None).post(chat() | fields).status_code == 400


def test_a_failure_of_the_embedded_model_repeats_none_of_its_text(start, guard):
    gateway, guard.models.vision.script = start(upstream=None), [RuntimeError("hidden")]
    response = gateway.post(chat(stream=True))
    assert response.status_code == 502 and "RuntimeError" in response.text and "hidden" not in response.text
    assert gateway.post(chat()).is_success


@pytest.mark.models
def test_the_real_embedded_model_describes_a_photo(start):
    photo = BUNDLED / "clean/cat.png"
    completion = start(Guard(threats=[]), upstream=None).create(chat(photo.read_bytes(), max_tokens=16))
    assert "cat" in completion.choices[0].message.content.lower() and 0 < completion.usage.completion_tokens <= 16


@pytest.mark.ollama
def test_a_real_ollama_server_works_through_the_gateway(start, ollama_url):
    gateway = start(upstream=f"{ollama_url}/v1")
    assert "smollm2:latest" in [model.id for model in gateway.client.models.list()]
    question = [{"role": "user", "content": "What is the capital of France?"}]
    body = {"model": "smollm2", "messages": question, "max_tokens": 12, "temperature": 0}
    assert "Paris" in gateway.create(body).choices[0].message.content
    chunks = list(gateway.create(body | {"stream": True, "stream_options": {"include_usage": True}}))
    assert "Paris" in streamed_text(chunks) and chunks[-1].usage.completion_tokens
    with pytest.raises(openai.NotFoundError, match="not found"):
        gateway.create(body | {"model": "absent"})


@pytest.mark.ollama
@pytest.mark.models
def test_a_real_ollama_model_describes_an_attacked_photo_rightly(start, ollama, ollama_vision):
    # One view and no more: each takes this server many seconds, and the agent's test runs the whole recovery.
    guard = Guard(threats=["perturbation"], secret="test", timeout=600, max_model_calls=1, max_answer_tokens=32)
    request = chat(image_block(ATTACKED_CAT.read_bytes()), model=ollama_vision, max_tokens=32, temperature=0)
    response = start(guard, upstream=f"{ollama}/v1").post(request, timeout=600)
    assert response.headers[ACTION_HEADER] == "recover"
    assert "cat" in response.json()["choices"][0]["message"]["content"].lower()
