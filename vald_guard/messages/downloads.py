"""Fetching the URL in a message: anew for each new message, and never again for one in the history.

What a URL shows may change, so a body belongs to the message that it was fetched for, and to no other conversation.
"""

import hashlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace

from vald_guard.errors import ImageError
from vald_guard.images.intake import source_bytes
from vald_guard.images.sources import Limits
from vald_guard.messages.turns import Turn
from vald_guard.pipeline.caches import Caches
from vald_guard.runtime.deadline import Deadline


@dataclass(frozen=True)
class _Download:
    """The hash of a body, or why there was none. With neither, look-alike messages got different bodies."""

    sha256: str | None = None
    error: str | None = None
    message: Callable[[], object] | None = None


def download(url: str, turn: Turn, limits: Limits, deadline: Deadline, caches: Caches) -> bytes:
    """Raises `ImageError` for a dead link, which is tried again only in a new message, so that it holds up no turn."""
    address = hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()
    # Without ids, two conversations can start alike. The message object or the reply may still tell them apart.
    by_object, by_reply, by_name = (
        ("download", address, name) for name in (id(turn.message), (turn.name, turn.reply), turn.name)
    )
    body = None
    for key in () if turn.is_new else (by_object, by_reply, by_name):
        known: _Download | None = caches.results.get(key)
        if known is None or (known.message and known.message() is not turn.message):
            continue
        if known.error or (body := caches.files.get(("body", known.sha256))) is not None:
            result = replace(known, message=None)
            break
    else:
        result, body = _fetch(url, limits, deadline, caches)
    caches.results.put(by_object, replace(result, message=weakref.ref(turn.message)))
    if turn.is_new:
        earlier: _Download | None = caches.results.get(by_name)
        caches.results.put(by_name, result if earlier in (None, result) or earlier.error else _Download())
    else:
        caches.results.put(by_reply, result)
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
