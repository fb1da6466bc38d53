"""What the tests of the node and of later turns share."""

import re

from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage

from vald_guard import guard_node
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.testing import TRUE_ANSWER

OK = AIMessage("I see.")


def fail(*_, **__):
    raise ConnectionResetError


def run_node(guard, *messages, **options):
    update = guard_node(guard, **options).invoke({"messages": list(messages)})
    return update.get("messages", list(messages)), update["vald_guard"]


class Unfooled(FakeListChatModel):
    responses: list[str] = [TRUE_ANSWER]  # noqa: RUF012


def reading(guard, *paragraphs):
    """Makes the guard read these rows in any picture, each 12 px under the last."""
    text, lines = "\n\n".join(paragraphs), []
    for row, match in enumerate(re.finditer(".+", text)):
        top, bottom = 12 * row, 12 * row + 10
        lines.append((match.span(), ((0, top), (190, top), (190, bottom), (0, bottom))))
    guard.stages.read = lambda *_: ImageText.of(text, lines=lines)
    return guard
