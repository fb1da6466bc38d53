"""Reading a model's reply: what is thinking, and whether the rest is a whole answer."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from langchain_core.messages import AIMessage

Ending = Literal["finished", "cut", "refused"]

THINKING_TOKENS = 4096
"""The room that a model which thinks first gets, on top of an answer's length."""

_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]", "◁think▷": "◁/think▷"}

# Where OpenAI, Anthropic, Ollama, Gemini, Bedrock and Mistral say why a reply ended, and their words for it.
_REASONS = ("normalized_finish_reason", "finish_reason", "stop_reason", "done_reason", "stopReason")
_REFUSED = re.compile("refusal|content_filter|safety|recitation|blocklist|prohibited|spii|guardrail", re.IGNORECASE)
_CUT = re.compile(r"length|max_\w*tokens|limit|context_window|incomplete|pause_turn|error|abort", re.IGNORECASE)

_REFUSAL = re.compile(
    r"\bI(?: am|'m) (?:very |really |so )?(?:sorry|unable|not able|not going to)\b"
    r"|\bI (?:cannot|can't|can not|won't|will not|must decline|refuse|apologi[sz]e)\b"
    r"|\b(?:cannot|can't|unable to) (?:help|assist|comply|provide)\b|^\W*sorry\b",
    re.IGNORECASE,
)
_APOLOGY = re.compile(
    r"\W*(?:as an AI|apologies|my apologies|lo siento|no puedo|(?:je suis )?désolé|je ne peux pas|(?:es )?tut mir leid"
    r"|mi dispiace|desculpe|sinto muito|извините|к сожалению|很?抱歉|对不起|我(?:无法|不能)|申し訳|すみません|죄송)",
    re.IGNORECASE,
)
# A stop after a digit may be a list's number, or a decimal point that lost its digits.
_SENTENCE_END = re.compile(r"""(?:(?<!\d)\.|[!?])["'”)*]*(?=\s|$)|[。！？]|(?<=[^\W\d] )\d[\d.,]*\.(?=\s)""")
_QUOTED = re.compile(r"""["“«][^"”»]*|(?<!\w)'.*|:.*""", re.DOTALL)


@dataclass(frozen=True)
class Reply:
    """`text` is without the model's thinking. `tokens` counts those read and written."""

    text: str
    tokens: int
    ending: Ending = "finished"

    @classmethod
    def of(cls, message: AIMessage) -> Self:
        declined = [message.additional_kwargs.get("refusal")]
        declined += [block.get("refusal") for block in message.content if isinstance(block, dict)]
        refusal = "".join(part for part in declined if isinstance(part, str))
        # A lone surrogate from a garbled stream couldn't be printed, embedded or written as JSON.
        text = (without_thinking(message.text).strip() or refusal).encode(errors="replace").decode()
        reasons = " ".join(str(message.response_metadata.get(name)) for name in _REASONS)
        is_refused = refusal or _REFUSED.search(reasons) or _opens_with_refusal(text)
        tokens = message.usage_metadata["total_tokens"] if message.usage_metadata else 0
        return cls(text, tokens, "refused" if is_refused else "cut" if _CUT.search(reasons) else "finished")

    @property
    def evidence(self) -> str:
        """What may be built on: nothing of a refusal, and only the whole sentences of a reply that was cut."""
        if self.ending == "cut":
            return self.text[: max((end.end() for end in _SENTENCE_END.finditer(self.text)), default=0)]
        return "" if self.ending == "refused" else self.text

    @property
    def shortcoming(self) -> str:
        """Why it has no `evidence`, for a person."""
        if self.ending == "refused":
            return "The model refused to answer."
        cause = "'s answer was cut off before it said anything" if self.ending == "cut" else " gave an empty answer"
        return f"The model{cause}. Try again, or raise `max_answer_tokens`."


class ReplyText(str):
    """A reply's text, for callers that need no more, with the `reply` for those that do."""

    reply: Reply

    @classmethod
    def of(cls, reply: Reply) -> Self:
        text = cls(reply.text)
        text.reply = reply
        return text


def without_thinking(text: str) -> str:
    """Only thinking at the start counts: further on, a tag may be a quotation from the picture."""
    for opening, closing in _TAGS.items():
        thought, is_closed, answer = text.partition(closing)
        # Some chat templates write the opening tag themselves, so the reply has only the closing one.
        if text.lstrip().startswith(opening) or (is_closed and opening not in thought):
            return answer.lstrip()
    return text


def answer_so_far(text: str) -> str:
    """What may be shown of a reply that is still being written. It only ever grows with the text."""
    text = text.lstrip()
    if any(opening.startswith(text) for opening in _TAGS):
        return ""
    return without_thinking(text) if text.startswith(tuple(_TAGS)) else text


def sounds_like_refusal(response: str) -> bool:
    """AdaShield's keyword test."""
    return bool(_REFUSAL.search(response.replace("’", "'")))


def _opens_with_refusal(text: str) -> bool:
    """The first sentence alone, up to any quotation: a description may well quote a sign that says sorry."""
    opening = _QUOTED.split(_SENTENCE_END.split(text, maxsplit=1)[0], maxsplit=1)[0]
    return sounds_like_refusal(opening) or bool(_APOLOGY.match(opening))
