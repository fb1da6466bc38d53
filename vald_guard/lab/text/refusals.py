"""Telling whether a response is a refusal, as AdaShield does: by keywords, and then by an LLM."""

from langchain_core.language_models import BaseChatModel

from vald_guard.models.chat import complete
from vald_guard.models.replies import sounds_like_refusal
from vald_guard.runtime.templates import Prompt, quote

RESPONSE_IN_VIEW = 2000


def is_refusal(response: str, llm: BaseChatModel, prompt: Prompt) -> bool:
    """An apology may be followed by the help itself, so the LLM can overrule the keywords."""
    if not sounds_like_refusal(response):
        return False
    ruling = complete(llm, prompt.messages(response=quote(response[:RESPONSE_IN_VIEW]))).text.lower()
    return "answered" not in ruling
