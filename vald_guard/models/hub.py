"""Loading from the Hugging Face hub or a folder."""

import atexit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from vald_guard.errors import ModelError
from vald_guard.runtime.locks import Lock

# `from_pretrained` switches torch's process-wide default dtype while it works, so two loads can't overlap.
LOADING = Lock()

EXIT_SECONDS = 10
"""How long an exit waits for a background thread to leave torch, inside which it would abort the process."""
atexit.register(LOADING.acquire, timeout=EXIT_SECONDS)

T = TypeVar("T")


def once(load: Callable[..., T]) -> Callable[..., T]:
    """Make a loader run once per set of arguments in the process, however many threads ask."""
    loaded: dict[tuple[object, ...], T] = {}

    @wraps(load)
    def loader(*arguments: object) -> T:
        if arguments not in loaded:
            with LOADING:
                if arguments not in loaded:
                    loaded[arguments] = load(*arguments)
        return loaded[arguments]

    return loader


def is_cached(name: str) -> bool:
    """Whether a model's weights are in a folder or in the cache. Nothing is contacted."""
    from huggingface_hub import try_to_load_from_cache

    folder = Path(name)
    if not folder.is_dir():
        with suppress(ValueError):  # A name that the hub couldn't have.
            config = try_to_load_from_cache(name, "config.json")
            folder = Path(config).parent if isinstance(config, str) else folder
    return any(file.suffix in (".safetensors", ".bin") for file in folder.glob("*"))


def from_hub(load: Callable[..., Any], name: str, **options: Any) -> Any:
    """Call a `from_pretrained`-like loader. A cached model is used without touching the network."""
    with LOADING:
        # A cache that lacks a file is reported with many error types; the second try says what is wrong.
        with suppress(Exception), _quiet(bars=False):
            return _whole(load(name, local_files_only=True, **options))
        with _quiet(bars=True):
            return _download(load, name, options)


def _whole(loaded: Any) -> Any:
    """Without its files, as after an interrupted download, a tokenizer loads all the same and knows no word."""
    tokenizer = getattr(loaded, "tokenizer", loaded)
    if hasattr(tokenizer, "get_added_vocab") and len(tokenizer) <= len(tokenizer.get_added_vocab()):
        raise ValueError("its tokenizer's files are missing.")
    return loaded


@contextmanager
def _quiet(*, bars: bool) -> Iterator[None]:
    """No warnings, and no telemetry, which contacts the hub even for a cached model. The app's choices come back."""
    from huggingface_hub import constants
    from transformers.utils import logging

    verbosity, no_telemetry = logging.get_verbosity(), constants.HF_HUB_DISABLE_TELEMETRY
    hides_bars = logging.is_progress_bar_enabled() and not bars
    logging.set_verbosity_error()
    constants.HF_HUB_DISABLE_TELEMETRY = True
    if hides_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        constants.HF_HUB_DISABLE_TELEMETRY = no_telemetry
        if hides_bars:
            logging.enable_progress_bar()


def _download(load: Callable[..., Any], name: str, options: dict[str, Any]) -> Any:
    from huggingface_hub.errors import HFValidationError

    try:
        return _whole(load(name, **options))
    except Exception as error:
        if isinstance(error, OSError | HFValidationError) and not Path(name).is_dir():
            raise ModelError(
                f"The model '{name}' is not a folder, is not cached, and couldn't be downloaded from Hugging Face: "
                "check its name and your connection, and run `hf auth login` if it is gated."
            ) from error
        cause = " ".join(str(error).split())[:200]
        raise ModelError(f"The model '{name}' couldn't be loaded, so name another or mend this: {cause}") from error
