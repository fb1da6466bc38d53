"""The ways in which an Ollama server fails, on a real one and on a scripted one."""

import json
import ssl

import httpx
import pytest
from langchain_ollama import ChatOllama

from tests.servers import serving
from vald_guard import ModelError
from vald_guard.images.picture import Encoded
from vald_guard.models.chat import chat_model, complete, look, prepare
from vald_guard.models.ollama import served_models
from vald_guard.settings import load_settings
from vald_guard.testing import clean_image

IMAGE = Encoded(clean_image(), "image/png")
LONG = "word " * 400


def small_context():
    return ChatOllama(model="smollm2", num_ctx=128, num_predict=8, num_thread=1, temperature=0)


def line(text, **fields):
    return json.dumps({"message": {"role": "assistant", "content": text}, "done": False, **fields}).encode() + b"\n"


@pytest.mark.ollama
@pytest.mark.parametrize("turns", [[("user", LONG)], [("user", LONG), ("assistant", "No."), ("user", "Again.")]])
def test_a_prompt_too_long_is_said_and_the_next_call_works(ollama, turns):
    with pytest.raises(ModelError, match=r"too long for the context.*`num_ctx`"):
        complete(small_context(), turns)
    pieces = []
    reply = complete(small_context(), ["What is the capital of France?"], pieces.append)
    assert "Paris" in reply.text == "".join(pieces).strip()
    assert reply.tokens > len(pieces) > 1


@pytest.mark.ollama
def test_an_answer_that_reaches_its_limit_is_known_as_cut_and_gets_no_more_room(ollama):
    reply = complete(small_context(), ["Tell a long story."])
    assert reply.ending == "cut" and len(reply.text.split()) <= 8


@pytest.mark.ollama
def test_a_text_only_model_is_told_from_a_vision_model(ollama_vision):
    prepare(chat_model(f"ollama:{ollama_vision}", load_settings()), vision=True)
    with pytest.raises(ModelError, match="'smollm2' is text-only"):
        look(chat_model("ollama:smollm2", load_settings()), IMAGE, "What is this?")


@pytest.mark.ollama
def test_a_missing_model_is_named_with_its_pull_command(ollama):
    model = chat_model("ollama:gemma3", load_settings())
    for call in (lambda: complete(model, ["Hello"]), lambda: look(model, IMAGE, "Hello")):
        with pytest.raises(ModelError, match="Run `ollama pull gemma3`"):
            call()


def test_a_stopped_server_is_named_without_its_password():
    with serving(None) as stopped:
        model = ChatOllama(model="gemma3", base_url=stopped.url.replace("//", "//me:hunter2@"))
    for call in (lambda: complete(model, ["Hello"]), lambda: look(model, IMAGE, "Hello")):
        with pytest.raises(ModelError, match=f"No Ollama server answers at {stopped.url}.*`ollama serve`"):
            call()


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_password_in_the_environment_is_not_shown(scheme, monkeypatch):
    with serving(None) as stopped:
        address = f"127.0.0.1:{stopped.server_port}"
    monkeypatch.setenv("OLLAMA_HOST", f"{scheme}me:hunter@2@{address}")
    for call in (lambda: served_models(5), lambda: complete(ChatOllama(model="gemma3"), ["Hello"])):
        with pytest.raises(ModelError, match=f"answers at {scheme}{address}:"):
            call()


def answer(request):
    request.reply(line("Fine.", done=True) if request.path.endswith("/chat") else b'{"model_info": {}}')


def sign(request):
    request.headers["Authorization"] = "Signed"
    return request


@pytest.mark.parametrize(
    ("base_url", "options"),
    [
        ("http://me:hunter%402@{}/behind/a/proxy", {}),
        ("me:hunter2@{}", {"client_kwargs": {"headers": {"X-Team": "blue"}}}),
        ("http://me:hunter2@{}", {"sync_client_kwargs": {"headers": {"Authorization": "Bearer key"}}}),
        ("{}", {"client_kwargs": {"auth": ("me", "hunter2")}}),
        ("{}", {"sync_client_kwargs": {"auth": httpx.BasicAuth("me", "hunter2")}}),
        ("{}", {"client_kwargs": {"auth": sign}}),
        (None, {"client_kwargs": {"headers": {"Authorization": "Bearer key"}}}),
        ("localhost", {"client_kwargs": {"headers": {"Authorization": "Bearer key"}}}),
    ],
)
def test_our_requests_differ_from_the_apps_only_in_refusing_truncation(base_url, options, monkeypatch):
    with serving(answer) as server:
        if base_url in (None, "localhost"):
            monkeypatch.setenv("OLLAMA_HOST", server.url)
        base_url = base_url and base_url.format(server.url.removeprefix("http://"))
        model = ChatOllama(model="gemma3", base_url=base_url, **options)
        prepare(model, vision=False)
        complete(model, ["Hello"])
        model.invoke(["Hello"])
    show, ours, apps = server.requests
    assert "truncate" not in json.loads(apps.body)
    assert json.loads(ours.body) == json.loads(apps.body) | {"truncate": False}
    assert (ours.path, show.path) == (apps.path, apps.path.replace("/chat", "/show"))
    assert apps.headers["Authorization"]
    for name in ("Authorization", "X-Team"):
        assert show.headers[name] == ours.headers[name] == apps.headers[name]


def test_the_apps_timeout_holds():
    with serving(lambda request: request.server.closing.wait(60)) as server:
        model = ChatOllama(model="gemma3", base_url=server.url, client_kwargs={"timeout": 0.05})
        with pytest.raises(ModelError, match="ReadTimeout"):
            complete(model, ["Hello"])


def test_a_subclass_keeps_its_behaviour_and_its_latest_options():
    class Prefaced(ChatOllama):
        def __init__(self, url, preface):
            super().__init__(model="gemma3", base_url=url)
            self._preface = preface

        def invoke(self, messages, config=None):
            return super().invoke([self._preface, *messages], config)

    with serving(answer) as server:
        model = Prefaced(server.url, "Be brief.")
        complete(model, ["Hello"])
        model.seed = 7
        complete(model, ["Hello"])
    body = json.loads(server.requests[-1].body)
    assert (body["messages"][0]["content"], body["options"], body["truncate"]) == ("Be brief.", {"seed": 7}, False)


def test_only_the_first_call_builds_a_tls_context(monkeypatch):
    built, build = [], ssl.create_default_context
    with serving(answer) as server:
        model = ChatOllama(model="gemma3", base_url=server.url)
        monkeypatch.setattr(ssl, "create_default_context", lambda **options: built.append(1) or build(**options))
        look(model, IMAGE, "What is this?")
        first = len(built)
        look(model, IMAGE, "What is this?")
    assert len(built) == first > 0


def test_a_text_only_model_is_never_sent_an_image():
    with serving(lambda request: request.reply(b'{"model_info": {}, "capabilities": ["completion"]}')) as server:
        with pytest.raises(ModelError, match="text-only"):
            look(ChatOllama(model="gemma3", base_url=server.url), IMAGE, "What is this?")
        assert [request.path for request in server.requests] == ["/api/show"]


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, line("Half an ans"), "stopped in the middle"),
        (200, line("") + line("", done=True), "empty answer"),
        (200, line("Half") + b'{"error": "the runner died"}\n', "call to the model failed"),
        (200, b"<html>A proxy's page</html>", "call to the model failed"),
        (500, b"The user's own words", "HTTP 500"),
    ],
)
def test_a_garbled_answer_is_an_error(status, body, cause):
    with serving(lambda request: request.reply(body, status)) as server:
        model = ChatOllama(model="gemma3", base_url=server.url)
        with pytest.raises(ModelError, match=cause) as raised:
            complete(model, ["Hello"])
        assert "own words" not in str(raised.value)
        with pytest.raises(ModelError):
            prepare(model, vision=True)


def test_an_older_server_that_cuts_the_prompt_is_noticed():
    answers = {
        "/api/chat": line("Fine.", done=True, prompt_eval_count=4096, eval_count=2),
        "/api/ps": b'{"models": [{"model": "gemma3:latest", "context_length": 4096}]}',
    }
    with (
        serving(lambda request: request.reply(answers[request.path])) as server,
        pytest.raises(ModelError, match="too long"),
    ):
        complete(ChatOllama(model="gemma3", base_url=server.url), [LONG])
