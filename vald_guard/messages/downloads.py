"""Fetching the URL in a message: anew for each new message, and never again for one in the history.

What a URL shows may change, so a body belongs to the message that it was fetched for, and to no other conversation.
"""

import hashlib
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


def download(url: str, turn: Turn, limits: Limits, deadline: Deadline, caches: Caches) -> bytes:
    """Raises `ImageError` for a dead link, which is tried again only in a new message, so that it holds up no turn."""
    address = hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()
    # An app may give its messages new ids at each call. What was said names one too, until two start alike.
    by_id, by_reply, by_name = (
        ("download", address, name) for name in ((turn.message.id, turn.words), (turn.name, turn.reply), turn.name)
    )
    as_sent = [by_id, by_name] if turn.message.id else [by_name]
    for key in () if turn.is_new else (*as_sent[:-1], by_reply, by_name):
        result = caches.results.get(key) or _AMBIGUOUS
        if (body := caches.files.get(("body", result.sha256))) is not None or result.error:
            break
    else:
        result, body = _fetch(url, limits, deadline, caches)
    for key in as_sent if turn.is_new else (*as_sent[:-1], by_reply):
        earlier = caches.results.get(key) if turn.is_new else None
        caches.results.put(key, result if earlier in (None, result) or earlier.error else _AMBIGUOUS)
    if body is None:
        raise ImageError(result.error)
    return body


def _fetch(url: str, limits: Limits, deadline: Deadline, caches: Caches) -> tuple[_Download, bytes | None]:
    try:
        body = deadline.run(lambda: source_bytes(url, limits), "The download")
    except ImageError as error:
        deadline.check("The download")  # Our own lack of time says nothing about the link.
        return _Download(error=str(error)), None
    result = _Download(hashlib.sha256(body).hexdigest())
    return result, caches.files.put(("body", result.sha256), body)
