"""What the app is told about a request."""

from collections.abc import Iterable
from typing import Any

from typing_extensions import TypedDict  # Before Python 3.12, pydantic can make a schema only of this one.

from vald_guard.report import Action, Report, gravest

KEY = "vald_guard"
"""Where a verdict is found: in an agent's or a graph's state, or in a reply's `response_metadata`."""


_UNTRUSTED: dict[str, Any] = {
    "responses": True,
    "text": {"found"},
    "consolidation": {"rejected_drafts"},
    "findings": {"__all__": {"text"}},
}


class Verdict(TypedDict):
    """Plain data, which any checkpointer can store.

    `action` is "block" only if the turn was ended: an image that gave way to a notice counts as "shield". In monitor
    mode it is what would have been done, and `enforced` is false. `reports` has one entry for each image or PDF page
    in the conversation, in order, which `Report.model_validate` takes.
    """

    action: Action
    enforced: bool
    reports: list[dict[str, Any]]


def verdict_on(reports: Iterable[Report] = (), *, ended: bool = False, enforced: bool = True) -> Verdict:
    dumps = [_without_untrusted_text(report) for report in reports]
    action = gravest(*("shield" if dump["action"] == "block" else dump["action"] for dump in dumps))
    return Verdict(action="block" if ended else action, enforced=enforced, reports=dumps)


def enforced_action(verdict: Verdict) -> Action:
    return verdict["action"] if verdict["enforced"] else "pass"


def _without_untrusted_text(report: Report) -> dict[str, Any]:
    """State is streamed to users and stored, so what an image or an inner call said goes only to the callback."""
    dump = report.model_dump(mode="json", exclude=_UNTRUSTED)
    if dump["consolidation"]:
        dump["consolidation"]["text"] = ""
    return dump
