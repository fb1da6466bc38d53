"""What an attached file is taken for, given its bytes and what its block says."""

from typing import Literal

from vald_guard.images.formats import is_image
from vald_guard.images.pdf import is_pdf
from vald_guard.images.sniffing import sniff
from vald_guard.messages.shapes import Attachment
from vald_guard.runtime.deadline import Deadline

Form = Literal["image", "pdf", "video", "file", "no picture"]
"""A "file" may hold pictures that we can't take out or decode. Only one with "no picture" goes on as it is."""


def form_of(data: bytes, attachment: Attachment, deadline: Deadline, *, is_remote: bool) -> Form:
    if attachment.declared == "image":  # If it is neither, intake names what is wrong with it.
        return "pdf" if not is_image(data) and is_pdf(data) else "image"
    is_mislabelled_sound = attachment.declared == "audio" and not attachment.mime_type.startswith("audio/")
    kind = sniff(data, "audio/" if is_mislabelled_sound else attachment.mime_type, deadline)
    if kind == "image" or kind == "pdf":
        return kind
    if kind == "video" or attachment.mime_type.startswith("video/"):
        return "video"
    # A provider that is given a URL or a second source may find something else there.
    return "no picture" if kind == "no picture" and not is_remote and not attachment.is_ambiguous else "file"
