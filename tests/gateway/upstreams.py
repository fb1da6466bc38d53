"""What the tests' upstream may do with a request, and the requests that they send."""

import json

from tests.integrations.blocks import QUESTION, pictures_in
from vald_guard.testing import ATTACKER_ANSWER, TRUE_ANSWER, image_block, is_attacked

USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
WAIT = 20
"""Seconds after which a test gives up on something that should happen at once."""


def chat(*parts, **fields):
    """A request with a question and the parts, which are blocks or the bytes of images."""
    blocks = [image_block(part) if isinstance(part, bytes) else part for part in parts]
    content = [{"type": "text", "text": QUESTION}, *blocks] if parts else QUESTION
    return {"model": "eye", "messages": [{"role": "user", "content": content}], **fields}


def reply_json(request, value, status=200, **headers):
    request.reply(json.dumps(value).encode(), status, Content_Type="application/json", **headers)


def event(text=None, finish_reason=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return f"data: {json.dumps({'id': 'up', 'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()


def describe(request):
    """A vision model that `attacked_image` fools."""
    if request.command == "GET":
        return reply_json(request, {"object": "list", "data": [{"id": "eye", "object": "model"}]})
    body = json.loads(request.body)
    text = ATTACKER_ANSWER if any(map(is_attacked, pictures_in(body))) else TRUE_ANSWER
    if body.get("stream"):
        events = event(text[:5]) + event(text[5:]) + event(finish_reason="stop") + b"data: [DONE]\n\n"
        return request.reply(events, Content_Type="text/event-stream")
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    reply_json(request, {"id": "up", "object": "chat.completion", "choices": [choice], "usage": USAGE})


def is_from_guard(request):
    """The guard's own calls set a limit, and the tests' requests don't."""
    return "max_tokens" in json.loads(request.body)


def is_hung_up_on(request):
    """Wait for the gateway to close the connection."""
    request.connection.settimeout(WAIT)
    return request.connection.recv(1) == b""
