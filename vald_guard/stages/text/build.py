"""Putting a profile's text screen together."""

from langchain_core.language_models import BaseChatModel

from vald_guard.images.keyed import Key
from vald_guard.settings import Settings
from vald_guard.stages.text.screening import TextScreen
from vald_guard.templates import Prompts


def build_text_screen(settings: Settings, prompts: Prompts, key: Key, judge: BaseChatModel | None) -> TextScreen | None:
    """Nothing is loaded yet. `None` if no threat that it covers is on."""
    return None
