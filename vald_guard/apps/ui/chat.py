"""The chat tab."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from vald_guard.apps.ui.conversation import Conversation
from vald_guard.apps.ui.markup import render
from vald_guard.apps.ui.samples import Make, samples
from vald_guard.guard import Guard

Shown = tuple[Any, Any, Any]
"""Updates for the last turn, the earlier ones, and the button that asks without the guard."""


def chat_tab(guard: Guard) -> None:
    conversation = gr.State(Conversation())
    with gr.Row(elem_id="samples"):
        buttons = {gr.Button(label, size="sm", min_width=60): make for label, make in samples().items()}
    # The earlier turns are apart, so that their images aren't sent again with each word of an answer.
    with gr.Column(elem_id="conversation"):
        last, earlier = gr.HTML(render("turns.html", turns=[]), elem_id="last"), gr.HTML(elem_id="earlier")
    with gr.Row(equal_height=True):
        # It takes the file as it is. Gradio's image component would re-encode it, and the attack with it.
        message = gr.MultimodalTextbox(
            placeholder="Attach an image and ask about it",
            show_label=False,
            max_plain_text_length=1_000_000,
            scale=5,
            elem_id="message",
        )
        undefended = gr.Button("Show the undefended answer", size="md", interactive=False)

    def submit(given: dict[str, Any], chat: Conversation) -> Iterator[tuple[Any, ...]]:
        steps = chat.ask(guard, given["text"] or "", Path(given["files"][0]) if given["files"] else None)
        for step, shown in enumerate(_streamed(chat, steps)):
            yield *shown, gr.skip() if step else None

    def try_sample(make: Make, chat: Conversation) -> Iterator[Shown]:
        yield from _streamed(chat, chat.try_sample(guard, *make()))

    def ask_undefended(chat: Conversation) -> Iterator[Shown]:
        yield gr.skip(), gr.skip(), gr.Button(interactive=False)
        chat.ask_undefended(guard)
        yield _shown(chat, with_earlier=False)

    outputs = [last, earlier, undefended]
    # One queue, so that two answers never write to one conversation at once.
    event = {"concurrency_id": "chat", "show_progress": "hidden", "api_visibility": "private"}
    message.submit(submit, [message, conversation], [*outputs, message], **event)
    undefended.click(ask_undefended, conversation, outputs, **event)
    for button, make in buttons.items():
        button.click(partial(try_sample, make), conversation, outputs, **event)


def _streamed(chat: Conversation, steps: Iterator[None]) -> Iterator[Shown]:
    return (_shown(chat, with_earlier=not step) for step, _ in enumerate(steps))


def _shown(chat: Conversation, *, with_earlier: bool) -> Shown:
    *earlier, last = chat.turns
    return (
        render("turns.html", turns=[last]),
        render("turns.html", turns=earlier) if with_earlier and earlier else gr.skip(),
        gr.Button(interactive=chat.has_image and last.finished and last.undefended is None),
    )
