"""Signing what the node writes into a graph's state, so that it is known again and nothing else is trusted."""

from collections.abc import Iterable
from typing import Literal

from langchain_core.messages import BaseMessage

from vald_guard.guard import Guard

Purpose = Literal["copy", "data", "notice", "shield"]
"""An image of ours, text that came from one, the notice that took one's place, or a shield prompt."""

_KEY = "vald_guard_signatures"


class Signatures:
    """Those that one message carries. They are in its `response_metadata`, which no provider is sent."""

    def __init__(self, guard: Guard, message: BaseMessage) -> None:
        self._guard = guard
        carried = message.response_metadata.get(_KEY)
        self._carried = [item for item in carried if isinstance(item, str)] if isinstance(carried, list) else []

    def __bool__(self) -> bool:
        return bool(self._carried)

    def cover(self, content: str, *purposes: Purpose) -> bool:
        return bool(self) and any(self._sign(purpose, content) in self._carried for purpose in purposes)

    def added_to(self, message: BaseMessage, written: Iterable[tuple[Purpose, str]]) -> BaseMessage:
        signatures = sorted({*self._carried, *(self._sign(purpose, content) for purpose, content in written)})
        return message.model_copy(update={"response_metadata": {**message.response_metadata, _KEY: signatures}})

    def _sign(self, purpose: Purpose, content: str) -> str:
        # Guards in one process share a key, and what a laxer one let by must not count as checked.
        settings = self._guard.settings
        return self._guard.key.sign(f"message {purpose} {settings.profile} {sorted(settings.threats)}", content)
