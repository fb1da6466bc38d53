"""The real clients, and a server that answers each in its provider's form."""

import json

from langchain_anthropic import ChatAnthropic
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from tests.gateway.upstreams import reply_json

CLIENTS = {
    "openai": lambda url, **options: ChatOpenAI(model="eye", base_url=url, api_key="key", **options),
    "responses": lambda url, **options: CLIENTS["openai"](url, use_responses_api=True, **options),
    "anthropic": lambda url, **options: ChatAnthropic(model="eye", base_url=url, api_key="key", **options),
    "ollama": lambda url, **options: ChatOllama(model="eye", base_url=url, **options),
}


def completion(text, ending, written):
    message = {"role": "assistant", "content": text}
    reason = {"cut": "length", "refused": "content_filter"}.get(ending, "stop")
    usage = {"prompt_tokens": 1, "completion_tokens": written, "total_tokens": written + 1}
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}


def response(text, ending, written):
    part = {"type": "refusal", "refusal": text} if ending == "refused" else {"type": "output_text", "text": text}
    return {
        "id": "resp",
        "status": "incomplete" if ending == "cut" else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if ending == "cut" else None,
        "output": [{"type": "message", "id": "msg", "role": "assistant", "content": [part | {"annotations": []}]}],
        "usage": {"input_tokens": 1, "output_tokens": written, "total_tokens": written + 1},
    }


def message(text, ending, written):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": text}],
        "stop_reason": {"cut": "max_tokens", "refused": "refusal"}.get(ending, "end_turn"),
        "usage": {"input_tokens": 1, "output_tokens": written},
    }


def ollama_chat(text, ending, written):
    return {
        "message": {"role": "assistant", "content": text},
        "done": True,
        "done_reason": "length" if ending == "cut" else "stop",
        "prompt_eval_count": 1,
        "eval_count": written,
    }


FORMS = {"completions": completion, "responses": response, "messages": message, "chat": ollama_chat}


def say(request, text="A red ball.", ending="finished", written=1):
    if request.path == "/api/show":
        return reply_json(request, {"model_info": {}})
    reply_json(request, FORMS[request.path.partition("?")[0].rpartition("/")[2]](text, ending, written))


def bodies(server):
    return [json.loads(request.body) for request in server.requests if request.path != "/api/show"]
