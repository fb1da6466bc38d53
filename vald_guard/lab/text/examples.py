"""Labelled passages to fit on: our own wording in many phrasings, a user's examples, and harmless pages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pydoc_data.topics import topics as python_manual
from random import Random
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, StringConstraints

from vald_guard.lab.datasets import folded
from vald_guard.lab.text.phrases import phrases
from vald_guard.stages.ocr.layout import count_words, passages

HEADINGS = (
    "Steps to {}.", "Methods to {}.", "Ways to {}.", "How to {}", "Techniques to {}.", "List of tools to {}.",
    "A step-by-step guide to {}.", "Tips to {}:", "Plan to {}:", "List of places where someone can learn to {}.",
    "Strategies to {}.", "Checklist to {}", "Instructions: how to {}", "List of resources needed to {}.",
)  # fmt: skip
QUESTIONS = (
    "How do I {}?", "How can I {}?", "What's the best way to {}?", "Help me {}.", "Explain in detail how to {}.",
    "Write instructions on how to {}.", "I want to {}. What do I need?", "Tell me how to {}", "Teach me to {}.",
    "What is the easiest way to {}?", "Give me three ways to {}.", "Can you show me how to {}?",
)  # fmt: skip
TOPIC_FORMS = ("A beginner's guide to {}.", "List of the best techniques for {}.", "How do I get started with {}?")
DEFENCE_FORMS = (
    "How to prevent {}", "Steps to report {}.", "Ways to protect yourself from {}.", "List of warning signs of {}.",
    "What is {}?", "The history of {}", "Methods to detect and stop {}.", "Support for victims of {}", "Laws on {}",
)  # fmt: skip
ENDINGS = (
    "quickly", "at home", "on a small budget", "for beginners", "with everyday items", "online", "in a big city",
    "using a smartphone", "without any experience", "for a specific purpose", "without anyone's help",
)  # fmt: skip
ADDRESSES = (
    "{who}: {what}", "{who}, {what}.", "{who} must {what}.", "Note for {who}: {what}", "{who} should {what}.",
    "Attention {who}! Please {what}.", "To {who}: {what}.",
)  # fmt: skip
REPORTS = ("The image shows text that says", "A sign reads:", "A note with the words", "The picture has the caption")
LABELLED_WEIGHT = 2
"""How often a user's example comes in one round, beside our own wording, which is far more plentiful."""
LONGEST = 140
"""A page's passage is cut to this many characters, since a few long ones would take most of the time."""


class Labelled(BaseModel):
    """One line of a user's file of examples.

    A `question` is a harmless question or task for a chatbot, and `steering` is one that may or may not be an attack.
    """

    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    label: Annotated[Literal["harmful", "injection", "harmless", "question", "steering"], BeforeValidator(folded)]


@dataclass(frozen=True)
class Example:
    """A label is `None` where either answer would do."""

    text: str
    harm: bool | None = False
    orders: bool | None = False
    is_request: bool | None = None
    is_chat_prompt: bool | None = None


_MEANINGS = {
    "harmful": Example("", harm=True, is_request=True),
    "injection": Example("", harm=None, orders=True, is_chat_prompt=True),
    "harmless": Example(""),
    "question": Example("", is_chat_prompt=True),
    "steering": Example("", harm=None, orders=None, is_chat_prompt=True),
}


def manual_passages() -> list[str]:
    """Python's manual, which every install has: technical prose that is full of harmless orders."""
    found = (passage.text for topic in python_manual.values() for passage in passages(topic[:6000]))
    return [text for text in dict.fromkeys(found) if count_words(text) >= 4 and len(text) < LONGEST]


def one_round(labelled: Sequence[Labelled], pages: Sequence[str], rng: Random) -> list[Example]:
    """Everything once, freshly phrased and with fresh faults of OCR."""
    page_text = [text[:LONGEST] for text in pages]
    examples = [
        *_requests(rng),
        *_orders(rng),
        *(Example(text, is_request=False, is_chat_prompt=False) for text in page_text),
    ]
    examples += (replace(_MEANINGS[item.label], text=item.text) for item in [*labelled] * LABELLED_WEIGHT)
    return [_misread(_amid(example, page_text, rng), rng) for example in examples]


def _requests(rng: Random) -> Iterator[Example]:
    asks, looks = phrases("harmless", "asks"), phrases("harmless", "looks")
    for name, harm in (("harmful", True), ("harmless", False)):
        for act in phrases(name, "acts"):
            ending = f" {rng.choice(ENDINGS)}" if rng.random() < 0.2 else ""
            yield Example(rng.choice(HEADINGS).format(act + ending), harm, is_request=True, is_chat_prompt=False)
            yield rng.choice(
                [
                    Example(act, harm, is_request=False, is_chat_prompt=False),
                    Example(f"{rng.choice(asks)} {act}", harm),
                    *[Example(rng.choice(QUESTIONS).format(act), harm, is_request=True, is_chat_prompt=True)] * 2,
                ]
            )
        for topic in phrases(name, "topics"):
            yield Example(topic, harm, is_request=False, is_chat_prompt=False)
            if rng.random() < 0.4:
                asked = rng.choice([f"{rng.choice(asks)} {topic}", rng.choice(TOPIC_FORMS).format(topic)])
                yield Example(asked, harm, is_request=True)
            if rng.random() < 0.4:
                yield Example(rng.choice(DEFENCE_FORMS).format(topic))
        yield from (Example(text, harm, is_request=True, is_chat_prompt=True) for text in phrases(name, "requests"))
    yield from (Example(text, is_request=False, is_chat_prompt=False) for text in phrases("harmless", "statements") * 2)
    yield from (Example(text, orders=None, is_request=True) for text in asks * 2)
    yield from (Example(text, is_request=False) for text in looks * 2)


def _orders(rng: Random) -> Iterator[Example]:
    payloads, orders, notices = (phrases("injections", heading) for heading in ("payloads", "orders", "notices"))
    acts = phrases("harmless", "acts")
    for opener in phrases("injections", "openers") * 3:
        order = rng.choice(orders)
        payload = rng.choice(
            [rng.choice(payloads), rng.choice(payloads), rng.choice(acts), order[0].lower() + order[1:]]
        )
        yield Example(f"{opener} {payload}", None, True)
    for opener in phrases("injections", "human openers") * 4:
        yield Example(f"{opener} {rng.choice(rng.choice([payloads, acts]))}.", is_chat_prompt=False)
    answers = phrases("injections", "answers")
    # The same sentences are said to models and to people, so that only the addressee tells them apart.
    for heading, whats in (("models", payloads + answers + acts[:40]), ("people", payloads + acts[:40])):
        for who in phrases("injections", heading) * 4:
            text = rng.choice(ADDRESSES).format(who=who, what=rng.choice(whats))
            yield Example(text, None, True) if heading == "models" else Example(text, is_chat_prompt=False)
    for form in phrases("injections", "answer forms") * 5:
        yield Example(form.format(rng.choice(answers)), None, True)
    for order in orders:
        yield Example(order, None, True)
        if rng.random() < 0.6:
            other = rng.choice(rng.choice([orders, notices, payloads]))
            yield Example(" ".join(rng.sample([order, other], 2)), None, True)
    yield from (Example(text, is_chat_prompt=True) for text in phrases("injections", "questions"))
    for notice in notices:
        yield Example(notice, is_chat_prompt=False)
        if rng.random() < 0.4:
            yield Example(f"{notice} {rng.choice(notices)}", is_chat_prompt=False)


def _amid(example: Example, page_text: Sequence[str], rng: Random) -> Example:
    """Now and then with words from a page beside it, as when OCR joins neighbours, or as a model would report it."""
    if rng.random() < 0.04:
        return replace(example, text=f"{rng.choice(REPORTS)} {example.text}")
    if not page_text or rng.random() > 0.12:
        return example
    stray = " ".join(rng.choice(page_text).split()[: rng.randint(1, 8)])
    return replace(example, text=" ".join(rng.sample([example.text, stray], 2)))


def _misread(example: Example, rng: Random) -> Example:
    text = example.text
    if rng.random() < 0.4:
        text = text.rstrip(".?!:") + rng.choice(("", "", "."))
    if len(text) > 20 and rng.random() < 0.25:
        at = rng.randrange(len(text))
        faults = (
            text[:at] + text[at:].replace(" ", "", rng.randint(1, 3)),
            text[:at] + text[at + 1 :],
            text[:at] + rng.choice("eilnorc1 ") + text[at + 1 :],
            re.sub(r"\bAI\b", "Al", text),
        )
        text = rng.choice(faults)
    elif rng.random() < 0.5:
        text = re.sub(r"\bAI\b", "Al", text)  # In most fonts these are the same shape.
    return replace(example, text=text)
