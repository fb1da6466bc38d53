"""Fetching the URL in a message: anew for each new message, and never again for one in the history.

What a URL shows may change, so a body belongs to the message that it was fetched for, and to no other conversation.
"""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from vald_guard.errors import ImageError
from vald_guard.images.intake import source_bytes
from vald_guard.images.sources import Limits
from vald_guard.messages.turns import Turn
from vald_guard.pipeline.caches import Caches
from vald_guard.runtime.deadline import Deadline


@dataclass(frozen=True)
class _Download:
    """The hash of a body, or why there was none."""

    sha256: str | None = None
    error: str | None = None


_AMBIGUOUS = _Download()
"""Messages that look alike got different bodies."""


class Downloads:
    """Those of one request. `client` tells whose conversations they are, as far as that is known."""

    def __init__(self, limits: Limits, deadline: Deadline, caches: Caches, client: Hashable) -> None:
        self._limits, self._deadline, self._caches, self._client = limits, deadline, caches, client

    def body(self, url: str, turn: Turn) -> bytes:
        """Raises `ImageError` for a dead link, which is tried again only in a new message, to hold up no turn."""
        address = hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()
        # Messages may get new ids at each call. What was said names one too, and with its reply still better.
        by_id = [("download", address, turn.message.id, turn.words)] if turn.message.id else []
        by_name, by_reply = (("download", address, self._client, turn.name, reply) for reply in (None, turn.reply))
        if turn.is_new:
            result, body = self._fetch(url)
            for key in (*by_id, by_name):
                earlier = self._caches.results.get(key)
                self._caches.results.put(key, result if earlier in (None, result) or earlier.error else _AMBIGUOUS)
        else:
            result, body = self._recall([*by_id, by_reply, by_name]) or self._fetch(url)
            for key in (*by_id, by_reply):
                self._caches.results.put(key, result)
        if body is None:
            raise ImageError(result.error)
        return body

    def _recall(self, keys: Sequence[Hashable]) -> tuple[_Download, bytes | None] | None:
        for result in filter(None, map(self._caches.results.get, keys)):
            if (body := self._caches.files.get(("body", result.sha256))) is not None or result.error:
                return result, body
        return None

    def _fetch(self, url: str) -> tuple[_Download, bytes | None]:
        try:
            body = self._deadline.run(lambda: source_bytes(url, self._limits), "The download")
        except ImageError as error:
            self._deadline.check("The download")  # Our own lack of time says nothing about the link.
            return _Download(error=str(error)), None
        result = _Download(hashlib.sha256(body).hexdigest())
        return result, self._caches.files.put(("body", result.sha256), body)
