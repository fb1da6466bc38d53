"""Putting a profile's text screen together."""

from langchain_core.language_models import BaseChatModel

from vald_guard.images.keyed import Key
from vald_guard.models.sentences import embed_sentences
from vald_guard.runtime.templates import Prompts
from vald_guard.settings import Settings
from vald_guard.stages.intent.classifier import CAREFUL, QUICK, SHIPPED, IntentModel
from vald_guard.stages.intent.judge import Judge
from vald_guard.stages.intent.screen import Assessor
from vald_guard.stages.intent.topics import Topics
from vald_guard.stages.shields.adaptive import AdaptiveShield
from vald_guard.stages.shields.choice import Shields
from vald_guard.stages.shields.pool import load_pool
from vald_guard.stages.text.screen import ReadingScreen
from vald_guard.stages.text.screening import TextScreen


def build_text_screen(settings: Settings, prompts: Prompts, key: Key, judge: BaseChatModel | None) -> TextScreen | None:
    """No model is loaded yet. `None` if no threat that it covers is on."""
    if settings.profile == "paper":
        return AdaptiveShield(load_pool(settings.shield_pool), key) if "jailbreak" in settings.threats else None
    if not settings.threats & {"jailbreak", "injection", "scaling"}:
        return None
    weigh, reweigh = (IntentModel((settings.text_model or SHIPPED) / name) for name in (QUICK, CAREFUL))
    topics = Topics(settings.topics, embed_sentences) if settings.topics else None
    return ReadingScreen(
        threats=settings.threats,
        assessor=Assessor(settings.threats, weigh, reweigh, topics),
        shields=Shields(prompts, load_pool(settings.shield_pool), weigh, settings.topics),
        referee=Judge(judge, prompts["judge"], settings.topics) if judge else None,
    )
