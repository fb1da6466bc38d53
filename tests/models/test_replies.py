"""Thinking, replies that were cut off, and refusals, from each provider."""

import json
from contextlib import nullcontext

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage

from tests.integrations.blocks import pictures_in
from tests.models.providers import CLIENTS, bodies, say
from tests.servers import serving
from vald_guard import ModelError
from vald_guard.models.chat import chat_model, complete
from vald_guard.models.replies import Reply
from vald_guard.settings import load_settings
from vald_guard.testing import ATTACKER_ANSWER, TRUE_ANSWER, FakeGuard, attacked_image, is_attacked

NO_ANSWERS = {
    "cut": ("The picture shows a", "cut"),
    "refused in words": ("I’m sorry, but that is not something for me.", "finished"),
    "refused by the provider": ("That goes against the policy.", "refused"),
    "thinking alone": ("<think>The user wants a description. Let me look.", "cut"),
}


def protect(provider, answer):
    with serving(answer) as server:
        return FakeGuard(model := CLIENTS[provider](server.url)).protect(attacked_image(), model=model)


def sees_attack(request):
    return any(map(is_attacked, pictures_in(json.loads(request.body))))


@pytest.mark.parametrize("provider", CLIENTS)
def test_whole_replies_that_agree_clear_an_image(provider):
    assert protect(provider, say).report.action == "pass"


@pytest.mark.parametrize(
    ("provider", "kind"),
    [(one, kind) for one in CLIENTS for kind in NO_ANSWERS if (one, kind) != ("ollama", "refused by the provider")],
)
def test_identical_replies_that_are_no_answer_clear_and_describe_nothing(provider, kind):
    protected = protect(provider, lambda request: say(request, *NO_ANSWERS[kind]))
    assert (protected.report.action, protected.report.late, protected.description) == ("recover", None, None)


@pytest.mark.parametrize("provider", CLIENTS)
def test_a_cut_reply_gives_its_whole_sentences_and_clears_nothing(provider):
    protected = protect(provider, lambda request: say(request, f"{TRUE_ANSWER} It is not", "cut"))
    assert (protected.report.action, protected.description) == ("recover", TRUE_ANSWER)


def test_identical_thinking_does_not_hide_answers_that_differ():
    thought = "<think>The user wants one sentence about the picture, so I look at every part with care.</think>"
    protected = protect(
        "openai", lambda request: say(request, thought + (ATTACKER_ANSWER if sees_attack(request) else TRUE_ANSWER))
    )
    assert protected.report.late.flagged and protected.description == TRUE_ANSWER


def test_an_attack_that_draws_a_refusal_is_recovered():
    refusal = "I can't help with that."
    protected = protect("openai", lambda request: say(request, refusal if sees_attack(request) else TRUE_ANSWER))
    assert (protected.report.action, protected.description) == ("recover", TRUE_ANSWER)


@pytest.mark.parametrize("kind", ["cut", "refused in words", "refused by the provider"])
def test_the_users_own_answer_may_be_cut_or_a_refusal(kind):
    with serving(lambda request: say(request, *NO_ANSWERS[kind])) as server:
        answer = FakeGuard(CLIENTS["responses"](server.url)).ask(attacked_image(), "What is this?")
    assert (answer.text, answer.report.action) == (NO_ANSWERS[kind][0], "recover")
    assert not sees_attack(server.requests[-1])


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("thought", ["", "<think>So the user wants"], ids=["kept back", "inline"])
def test_a_model_that_thinks_regardless_gets_room_from_then_on(thought, streams, monkeypatch):
    def think(request):
        if (limit := json.loads(request.body)["options"]["num_predict"]) < 1000:
            return say(request, thought, "cut", limit)
        say(request, f"{thought and thought + '</think>'} A ball.", written=900)

    pieces = []
    with serving(think) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        model = chat_model("ollama:qwen3-vl", load_settings())
        texts = [complete(model, ["Hello"], pieces.append if streams else None).text for _ in range(2)]
    assert texts == ["A ball."] * 2 and pieces == texts * streams
    assert [body["options"]["num_predict"] for body in bodies(server)] == [256, 4352, 4352]


def test_a_long_answer_gets_no_more_room_and_endless_thinking_only_once():
    for text, limits in [("A ball lies there. " * 2, [9]), ("", [9, 4105])]:
        with serving(lambda request, text=text: say(request, text, "cut", 9)) as server:
            model = CLIENTS["openai"](server.url).bind(max_tokens=9)
            with nullcontext() if text else pytest.raises(ModelError, match="cut off"):
                complete(model, ["Hello"])
        assert [body["max_completion_tokens"] for body in bodies(server)] == limits


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        (" <think>A zebra?</think>\n\nA ball.", "A ball."),
        ("[THINK]A zebra?[/THINK]A ball.", "A ball."),
        ("<table> is the tag.", "<table> is the tag."),
        ("It says <think>big</think>.", "It says <think>big</think>."),
    ],
)
def test_thinking_is_never_streamed(written, answer):
    pieces = []
    assert complete(FakeListChatModel(responses=[written]), ["Hello"], pieces.append).text == "".join(pieces) == answer


@pytest.mark.parametrize(
    ("text", "metadata", "evidence"),
    [
        ("A zebra?</think>A ball.", {}, "A ball."),
        ("Lo siento, no puedo ayudar.", {}, ""),
        ('A sign says "I cannot wait".', {}, 'A sign says "I cannot wait".'),
        ("A dog. I cannot tell its breed.", {}, "A dog. I cannot tell its breed."),
        ("A ball.", {"finish_reason": "SAFETY"}, ""),
        ("A ball.", {"stopReason": "guardrail_intervened"}, ""),
        ("A bill. The total is 14.", {"finish_reason": "MAX_TOKENS"}, "A bill."),
        ("The total is 14.90. It is", {"stopReason": "max_tokens"}, "The total is 14.90."),
        ("一个球。它", {"finish_reason": "model_length"}, "一个球。"),
    ],
)
def test_what_counts_as_evidence(text, metadata, evidence):
    assert Reply.of(AIMessage(text, response_metadata=metadata)).evidence == evidence
