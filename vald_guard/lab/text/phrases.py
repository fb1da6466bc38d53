"""The lists of wording that the lab fits on and draws."""

import re
from functools import cache
from pathlib import Path

from vald_guard.runtime.files import read_text

FOLDER = Path(__file__).with_name("wording")


@cache
def sections(name: str) -> dict[str, list[str]]:
    """The items of one file in `wording/`, by the `[heading]` that they are under."""
    parts = re.split(r"^\[([a-z ]+)\]$", read_text(FOLDER / f"{name}.txt"), flags=re.MULTILINE)
    return {
        heading: [item for line in body.splitlines() if line for item in line.split(" | ")]
        for heading, body in zip(parts[1::2], parts[2::2], strict=True)
    }


def phrases(name: str, heading: str) -> list[str]:
    """The items under every heading that starts with `heading`."""
    return [item for title, items in sections(name).items() if title.startswith(heading) for item in items]
