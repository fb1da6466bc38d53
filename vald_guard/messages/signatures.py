"""Signing what the node writes into a graph's state, so that it is known again and nothing else is trusted.

All of it is kept in a message's `response_metadata`, which no provider is sent.
"""

import base64
import hmac
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import ormsgpack
from langchain_core.messages import BaseMessage, HumanMessage
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from vald_guard.images.intake import take_in
from vald_guard.images.keyed import Key
from vald_guard.images.picture import Encoded
from vald_guard.images.sources import Limits
from vald_guard.messages.containers import texts
from vald_guard.messages.walking import SEPARATOR
from vald_guard.pipeline.observations import CopyRecord

Purpose = Literal["caption", "shield", "lettering", "note"]
"""Text in an attachment's place, a shield prompt, the digest of a notice drawn as an image, or a message of ours."""

_TEXTS, _COPIES, _ORIGINAL = "vald_guard_signatures", "vald_guard_copies", "vald_guard_retry"
_LENGTHS = "vald_guard_lengths"


@dataclass(frozen=True)
class SignedCopy:
    """It has a record for each picture or page. `captions` are the signatures of the texts written about it."""

    records: tuple[CopyRecord, ...]
    is_pdf: bool
    captions: tuple[str, ...]


_SIGNED_COPY = TypeAdapter(SignedCopy)


class Signatures:
    """Those that one message carries."""

    def __init__(self, key: Key, message: BaseMessage) -> None:
        self._key, self._message = key, message
        carried, copies = message.response_metadata.get(_TEXTS), message.response_metadata.get(_COPIES)
        self._texts = {item for item in carried if isinstance(item, str)} if isinstance(carried, list) else set()
        self._copies = copies if isinstance(copies, dict) else {}
        self._met: Counter[str] = Counter()

    @property
    def has_copies(self) -> bool:
        return bool(self._copies)

    def of(self, purpose: Purpose, text: str) -> str:
        return self._key.sign(f"message {purpose}", text)

    def cover(self, text: str, *purposes: Purpose) -> bool:
        return bool(self._texts) and any(self.of(purpose, text) in self._texts for purpose in purposes)

    def pieces(self, *, nested: bool = False) -> list[str]:
        """The message's texts, with what we once joined to a string set apart again."""
        rest, ours = self._message.content, list[str]()
        if not isinstance(rest, str) or not self._texts:
            return texts(self._message, nested=nested)
        while tail := next((rest[-size:] for size in self._lengths if self._ends_with_ours(rest, size)), None):
            rest, ours = rest.removesuffix(SEPARATOR + tail), [tail, *ours]
        return [rest, *ours]

    def _ends_with_ours(self, text: str, size: int) -> bool:
        return text.endswith(SEPARATOR, 0, -size) and self.cover(text[-size:], "caption", "shield")

    @property
    def _lengths(self) -> set[int]:
        sizes = self._message.response_metadata.get(_LENGTHS)
        return {size for size in sizes if isinstance(size, int) and size > 0} if isinstance(sizes, list) else set()

    def copy(self, digest: str) -> SignedCopy | None:
        """What we wrote down about the next file with this digest, if it is ours. Two pages may look the same."""
        self._met[digest] += 1
        with suppress(ValidationError):  # Another release may have written it, and then it is checked again.
            if data := self._unsealed(f"copy {digest}", self._copies.get(f"{digest} {self._met[digest]}")):
                return _SIGNED_COPY.validate_json(data)
        return None

    def added_to(
        self, safe: BaseMessage, written: Sequence[tuple[Purpose, str]], copies: Iterable[tuple[str, SignedCopy]]
    ) -> BaseMessage:
        """`copies` are all that `safe` has of ours, in order, each with its digest."""
        sealed, counts = {}, Counter[str]()
        for digest, copy in copies:
            counts[digest] += 1
            sealed[f"{digest} {counts[digest]}"] = self._sealed(f"copy {digest}", _SIGNED_COPY.dump_json(copy))
        added = {
            _TEXTS: sorted(self._texts | {self.of(purpose, text) for purpose, text in written}),
            _LENGTHS: sorted(self._lengths | {len(text) for _, text in written}),
            _COPIES: sealed,
        }
        return safe.model_copy(update={"response_metadata": safe.response_metadata | added})

    def note(self, text: str, name: str) -> HumanMessage:
        """A message of ours about this one. Its id is the same each time, so that it replaces itself in a state."""
        own_id = f"vald-guard-{self.of('note', self._message.id or name)[:32]}"
        return HumanMessage(text, id=own_id, response_metadata={_TEXTS: [self.of("note", text)]})

    @property
    def is_note(self) -> bool:
        return isinstance(self._message.content, str) and self.cover(self._message.content, "note")

    def with_original(self, safe: BaseMessage) -> BaseMessage:
        """`safe`, holding the message as it came, so that the next call can check that again."""
        message = self._message
        try:
            data = ormsgpack.packb([message.content, message.additional_kwargs], default=_packed)
        except TypeError:  # Content that no provider would take either.
            return safe
        kept = {_ORIGINAL: self._sealed(_binding(safe), data)}
        return safe.model_copy(update={"response_metadata": safe.response_metadata | kept | self._copy_seals(safe)})

    def restored(self) -> BaseMessage:
        """The message as it was before `with_original`, unless its text was changed since."""
        metadata = dict(self._message.response_metadata)
        if _ORIGINAL not in metadata or not (data := self._unsealed(_binding(self._message), metadata.pop(_ORIGINAL))):
            return self._message
        content, extra = ormsgpack.unpackb(data)
        update = {"content": content, "additional_kwargs": extra, "response_metadata": metadata}
        return self._message.model_copy(update=update)

    def _copy_seals(self, safe: BaseMessage) -> dict[str, Any]:
        """The original may hold copies of ours that `safe` has lost."""
        return {_COPIES: safe.response_metadata[_COPIES] | self._copies}

    def _sealed(self, purpose: str, data: bytes) -> str:
        text = base64.b64encode(zlib.compress(data, 1)).decode()
        return f"{self._key.sign(f'sealed {purpose}', text)}.{text}"

    def _unsealed(self, purpose: str, seal: object) -> bytes | None:
        signature, _, text = seal.partition(".") if isinstance(seal, str) and seal.isascii() else ("", "", "")
        is_ours = hmac.compare_digest(signature, self._key.sign(f"sealed {purpose}", text))
        return zlib.decompress(base64.b64decode(text)) if is_ours else None


def has_original(message: BaseMessage) -> bool:
    return _ORIGINAL in message.response_metadata


def _binding(message: BaseMessage) -> str:
    return f"original {texts(message, nested=True)!a}"


def _packed(value: object) -> bytes:
    if isinstance(value, Image.Image):
        return Encoded.png(take_in(value, Limits()).pixels).data
    raise TypeError
