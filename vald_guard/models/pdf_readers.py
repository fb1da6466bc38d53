"""Which models take a PDF as it is."""

from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from vald_guard.errors import UsageError
from vald_guard.models.routes import routes

_READING_CLASSES = ("ChatAnthropic", "ChatBedrock", "ChatGoogleGenerativeAI", "ChatVertexAI", "ChatOpenRouter")
_OTHER_CLASSES = ("ChatOllama", "HuggingFaceChat", "FakeVisionModel")
_READING_HOSTS = ("api.openai.com", "openai.azure.com", "api.anthropic.com", "googleapis.com", "openrouter.ai")


def reads_pdfs(model: BaseChatModel | None) -> bool | None:
    """`None` if that can't be told. Classes are known by name, since their packages may not be installed."""
    try:
        bare = routes(model)[0].model if model else None
    except UsageError:
        return None
    if bare is None:
        return None
    names = [kind.__name__ for kind in type(bare).__mro__]
    if (stated := (bare.profile or {}).get("pdf_inputs")) is not None:
        return stated
    if any(name.startswith(_READING_CLASSES) for name in names):
        return True
    if "BaseChatOpenAI" in names:
        return serves_pdf_readers(str(getattr(getattr(bare, "root_client", None), "base_url", "")))
    return False if any(name in _OTHER_CLASSES for name in names) else None


def serves_pdf_readers(url: str) -> bool | None:
    """For the address of an OpenAI-compatible API. Any other server may or may not."""
    return f".{urlsplit(url).hostname}".endswith(tuple(f".{host}" for host in _READING_HOSTS)) or None
