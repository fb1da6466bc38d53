"""What the guard's own calls take from the app's model, as the providers' servers see it."""

import json

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.runnables import ConfigurableField, RunnableLambda

from tests.integrations.blocks import user
from tests.models.providers import CLIENTS, bodies, say
from tests.servers import serving
from vald_guard import GuardedChatModel, UsageError, guard_node
from vald_guard.models.chat import ModelKey, complete, is_same_model
from vald_guard.testing import FakeGuard, FakeVisionModel, attacked_image, suspicious_image

ATTACK = [user(attacked_image())]
TOOL = {"type": "function", "function": {"name": "APPS", "description": "", "parameters": {"type": "object"}}}
PRIVATE = {"provider": {"zdr": True, "data_collection": "deny"}, "unheard_of": "yes"}

# Each client, the options whose values hold APPS and must go, and what must stay in the request.
CASES = {
    "openai": (
        {
            "tools": [TOOL],
            "tool_choice": "APPS",
            "response_format": {"type": "json_schema", "json_schema": {"name": "APPS", "schema": {}}},
            "web_search_options": {"search_context_size": "APPS"},
            "stop": ["APPS"],
            "store": True,
            "user": "ann",
            "extra_body": PRIVATE | {"plugins": [{"id": "APPS"}], "session_id": "APPS", "guided_regex": "APPS"},
        },
        PRIVATE | {"store": False, "user": "ann"},
    ),
    "responses": (
        {
            "tools": [{"type": "mcp", "server_label": "APPS"}],
            "instructions": "APPS",
            "conversation": "APPS",
            "previous_response_id": "APPS",
            "prompt": {"id": "APPS"},
            "include": ["APPS"],
            "prompt_cache_retention": "in_memory",
            "extra_body": PRIVATE | {"conversation": "APPS"},
        },
        PRIVATE | {"store": False, "prompt_cache_retention": "in_memory"},
    ),
    "anthropic": (
        {
            "tools": [{"type": "web_search_20250305", "name": "APPS"}],
            "mcp_servers": [{"type": "url", "url": "APPS", "name": "APPS"}],
            "system": "APPS",
            "container": "APPS",
            "stop_sequences": ["APPS"],
            "output_config": {"format": {"type": "json_schema", "schema": {"title": "APPS"}}},
            "inference_geo": "us",
            "max_tokens": 99,
        },
        {"inference_geo": "us", "max_tokens": 99},
    ),
    "ollama": ({"format": {"title": "APPS"}, "stop": ["APPS"], "keep_alive": 7}, {"keep_alive": 7}),
}


@pytest.fixture
def server():
    with serving(say) as server:
        yield server


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("how", ["constructor", "bound"])
@pytest.mark.parametrize("provider", CASES)
def test_every_role_drops_the_apps_tools_and_history_and_keeps_its_routing(server, provider, how):
    options, staying = CASES[provider]
    build = CLIENTS[provider]
    model = build(server.url, **options) if how == "constructor" else build(server.url).bind(**options)
    guard = FakeGuard(model, consolidator=model, judge=model)
    guard.protect(attacked_image())
    before_judge = len(bodies(server))
    guard.check(suspicious_image())
    assert len(bodies(server)) > before_judge == 4
    for body in bodies(server):
        assert "APPS" not in json.dumps(body) and staying.items() <= body.items()
    if provider != "ollama":
        assert all("key" in str(request.headers.values()) for request in server.requests)


def test_the_apps_own_call_keeps_everything_and_the_views_keep_its_routing(server):
    model = CLIENTS["openai"](server.url, model_kwargs={"tools": [TOOL]}).bind(extra_headers={"X-Key": "mine"})
    guarded = GuardedChatModel(model=model, guard=FakeGuard()).bind(extra_body=PRIVATE)
    guarded.invoke(ATTACK, max_tokens=1)
    *inner, apps = bodies(server)
    assert len(inner) == 3 and (apps["tools"], apps["max_completion_tokens"]) == ([TOOL], 1)
    assert all(body.keys() == {"messages", "model", "stream", *PRIVATE} for body in inner)
    assert {request.headers["X-Key"] for request in server.requests} == {"mine"}
    guarded.invoke(ATTACK, max_tokens=2)
    assert len(server.requests) == 5


def test_the_api_that_a_dropped_option_chose_is_still_used(server):
    complete(CLIENTS["openai"](server.url, model_kwargs={"tools": [{"type": "web_search"}]}), ["Hello"])
    assert server.requests[0].path == "/responses" and bodies(server)[0]["store"] is False


def test_the_apps_cache_holds_none_of_the_guards_calls():
    model = FakeVisionModel(cache=InMemoryCache())
    complete(model, ["Hello"])
    complete(model, ["Hello"])
    assert len(model.guard_calls) == 2


def test_a_fallback_answers_without_its_tools(server):
    with serving(lambda request: request.reply(status=400)) as broken:
        first, second = (CLIENTS["openai"](one.url).bind_tools([TOOL]) for one in (broken, server))
        model = FakeGuard(first.with_fallbacks([RunnableLambda(str), second])).models.vision
        assert complete(model, ["Hello"]).text == "A red ball."
    assert ["tools" in body for body in bodies(broken) + bodies(server)] == [False, False]


def test_a_bound_model_is_known_by_what_it_is_bound_to():
    model, twin = (CLIENTS["openai"]("http://127.0.0.1") for _ in range(2))
    assert len({ModelKey(model), ModelKey(model.bind_tools([TOOL])), ModelKey(model.with_retry())}) == 1
    assert ModelKey(twin) != ModelKey(model) != ModelKey(model.bind(model="other"))
    assert is_same_model(model.bind_tools([TOOL]), twin) and not is_same_model(model.bind(model="other"), model)


def test_a_chain_is_refused_as_a_model():
    chain = RunnableLambda(str) | FakeVisionModel()
    for build in (FakeGuard, GuardedChatModel, guard_node):
        with pytest.raises(ValueError, match="not a chain"):
            build(model=chain)


def configurable(server, **default):
    return init_chat_model(
        **default, model_provider="openai", base_url=server.url, api_key="key", configurable_fields=["model", "api_key"]
    )


CONFIGURABLE = {
    "with a default": lambda server: configurable(server, model="eye"),
    "without one": configurable,
    "fields": lambda server: CLIENTS["openai"](server.url).configurable_fields(model_name=ConfigurableField("model")),
}


@pytest.mark.parametrize("kind", CONFIGURABLE)
async def test_the_views_go_once_to_the_model_that_the_config_chooses(server, kind):
    guarded = GuardedChatModel(model=CONFIGURABLE[kind](server), guard=FakeGuard())
    guarded.invoke(ATTACK, {"configurable": {"model": "one", "thread_id": 1}})
    await guarded.with_config(configurable={"model": "two"}).ainvoke(ATTACK)
    guarded.invoke(ATTACK, {"configurable": {"model": "one", "thread_id": 2}})
    assert [body["model"] for body in bodies(server)] == ["one"] * 4 + ["two"] * 4 + ["one"]


def test_a_configurable_model_takes_tools_and_each_configs_own_key(server):
    guarded = GuardedChatModel(model=configurable(server), guard=FakeGuard())
    for key in ("ann", "bob", "ann"):
        guarded.bind_tools([TOOL]).invoke(ATTACK, {"configurable": {"model": "eye", "api_key": key}})
    keys = [request.headers["Authorization"].removeprefix("Bearer ") for request in server.requests]
    assert keys == ["ann"] * 4 + ["bob"] * 4 + ["ann"]
    assert [index for index, body in enumerate(bodies(server)) if "tools" in body] == [3, 7, 8]


def test_a_node_asks_the_runs_model_and_a_guard_the_default(server):
    guard_node(FakeGuard(), model=configurable(server)).invoke({"messages": ATTACK}, {"configurable": {"model": "one"}})
    FakeGuard(configurable(server, model="usual")).protect(attacked_image())
    assert [body["model"] for body in bodies(server)] == ["one"] * 3 + ["usual"] * 3
    with pytest.raises(UsageError, match="Give it a default"):
        FakeGuard(configurable(server))
