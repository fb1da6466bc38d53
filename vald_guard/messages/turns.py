"""A conversation as the guard reads it: who wrote each message, what the user had asked by then, and what is new."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage

from vald_guard.images.keyed import Key
from vald_guard.messages.containers import role
from vald_guard.messages.markup import without_pictures
from vald_guard.messages.signatures import Signatures


@dataclass(eq=False)
class Turn:
    """One message. `words` are the user's: its own, or for a tool's or the model's, those that led to it.

    It `is_new` if the model hasn't replied since. `name` is a hash of all that was said up to it, and `reply` is the
    name of the model's next message.
    """

    message: BaseMessage
    signatures: Signatures
    is_user: bool
    words: str
    name: str
    text_bytes: int
    is_new: bool = True
    reply: str | None = None


def read_turns(messages: Sequence[BaseMessage], key: Key) -> list[Turn]:
    """Our own notes are left out, and are written anew from the messages that they are about."""
    turns, unanswered, words, said = list[Turn](), list[Turn](), "", hashlib.sha256()
    for index, given in enumerate(messages, 1):
        message = Signatures(key, given).restored()
        signatures, speaker = Signatures(key, message), role(message)
        if signatures.is_note:
            continue
        theirs = (text for text in signatures.pieces() if not signatures.cover(text, "caption", "shield"))
        own = "\n".join(map(without_pictures, theirs))
        words = own if speaker == "user" else words
        said.update(repr((getattr(message, "tool_call_id", None), speaker, len(own))).encode())
        said.update(encoded := own.encode(errors="replace"))
        turn = Turn(
            message, signatures, speaker == "user", "" if speaker == "system" else words, said.hexdigest(), len(encoded)
        )
        turns.append(turn)
        unanswered.append(turn)
        if speaker == "assistant" and index < len(messages):  # A last one is the start of a reply, not a reply.
            for answered in unanswered:
                answered.is_new, answered.reply = False, turn.name
            unanswered = []
    return turns
