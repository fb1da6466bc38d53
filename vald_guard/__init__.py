"""A guard for LLM apps that accept images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vald_guard.errors import GuardFailure, ImageError, ModelError, TimeLimitError, UsageError, ValdGuardError

if TYPE_CHECKING:
    from vald_guard.guard import Guard
    from vald_guard.integrations.chat_model import GuardedChatModel
    from vald_guard.integrations.middleware import ValdGuardMiddleware
    from vald_guard.integrations.node import GuardedState, guard_action, guard_node
    from vald_guard.report import Answer, Decision, Finding, Report
    from vald_guard.settings import Policy

__all__ = [
    "Answer",
    "Decision",
    "Finding",
    "Guard",
    "GuardFailure",
    "GuardedChatModel",
    "GuardedState",
    "ImageError",
    "ModelError",
    "Policy",
    "Report",
    "TimeLimitError",
    "UsageError",
    "ValdGuardError",
    "ValdGuardMiddleware",
    "guard_action",
    "guard_node",
]

# LangChain takes a second to import, which `vald-guard --help` shouldn't pay.
_HOMES = {
    "Answer": "report",
    "Decision": "report",
    "Finding": "report",
    "Report": "report",
    "Policy": "settings",
    "Guard": "guard",
    "GuardedChatModel": "integrations.chat_model",
    "ValdGuardMiddleware": "integrations.middleware",
    "GuardedState": "integrations.node",
    "guard_action": "integrations.node",
    "guard_node": "integrations.node",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
