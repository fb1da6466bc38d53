"""A URL is fetched for each new message, and its picture stays with that message."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from tests.integrations.blocks import files_in, user
from tests.integrations.node_runs import OK
from tests.servers import serving
from vald_guard.messages.conversation import ConversationGuard
from vald_guard.testing import (
    FakeGuard,
    clean_image,
)


@pytest.fixture
def camera():
    """Its URL shows another picture each time."""
    with serving(lambda request: request.reply(clean_image(len(server.requests)))) as server:
        server.ask = lambda: user({"type": "image", "url": server.url}, text="What now?")
        yield server


def test_each_new_message_gets_what_its_url_shows_now_and_keeps_it(camera):
    conversation = ConversationGuard(FakeGuard(allowed_hosts=["127.0.0.1"]))
    questions = [camera.ask() for _ in range(3)]
    first = [files_in(conversation.protect([question]).messages) for question in questions]
    later = [files_in(conversation.protect([question, OK, HumanMessage("Well?")]).messages) for question in questions]
    assert len({file for (file,) in first}) == len(camera.requests) == 3 and later == first


def test_one_user_who_asks_again_gets_a_new_picture_beside_the_old_one(camera):
    """The app builds its messages anew at each call, and so with new ids."""
    conversation = ConversationGuard(FakeGuard(allowed_hosts=["127.0.0.1"]))
    for turns in range(3):
        history = [message for _ in range(turns) for message in (camera.ask(), AIMessage("I see."))]
        sent = files_in(conversation.protect([*history, camera.ask()]).messages)
    assert len(set(sent)) == len(camera.requests) == 3


def test_conversations_that_cannot_be_told_apart_never_get_each_others_picture(camera):
    conversation = ConversationGuard(FakeGuard(allowed_hosts=["127.0.0.1"]))
    _, theirs = (files_in(conversation.protect([camera.ask()]).messages) for _ in range(2))
    ours = [files_in(conversation.protect([camera.ask(), OK, HumanMessage("Well?")]).messages) for _ in range(2)]
    assert ours[0] == ours[1] != theirs


def test_the_start_of_a_reply_does_not_make_a_url_old(camera):
    conversation = ConversationGuard(FakeGuard(allowed_hosts=["127.0.0.1"]))
    assert len({files_in(conversation.protect([camera.ask(), AIMessage("{")]).messages)[0] for _ in range(3)}) == 3
