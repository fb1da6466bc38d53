"""Finding the chat models inside what an app has bound, given fallbacks, or left for a call's config to choose."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from langchain.chat_models.base import _ConfigurableModel, init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable

from vald_guard.errors import UsageError
from vald_guard.models.options import kept, routing

CHOICES = 32
"""How many of the models that configs have chosen are kept."""


@dataclass(frozen=True)
class Route:
    """A chat model, and those of the options bound to it that the guard's own calls keep."""

    model: BaseChatModel
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> object:
        model = self.model
        return self.options.get("model") or getattr(model, "model", None) or getattr(model, "model_name", None)

    @property
    def bound(self) -> BaseChatModel:
        """A binding passes a chat model's methods on."""
        return cast(BaseChatModel, self.model.bind(**self.options)) if self.options else self.model

    def with_options(self, options: Mapping[str, Any]) -> "Route":
        return Route(self.model, kept({**self.options, **options}))


class NoModelChosen(UsageError):
    """A configurable model has no default, and no config names one."""


class Router:
    """Recoveries are cached by a model's identity, so it gives one model for the same choices each time."""

    def __init__(self) -> None:
        self._built: deque[tuple[object, Any]] = deque(maxlen=CHOICES)

    def addressed(
        self, model: Runnable[Any, Any], config: RunnableConfig | None = None, options: Mapping[str, Any] | None = None
    ) -> BaseChatModel:
        """The model that a call with this config and these options is for, to be asked about the views."""
        first = self.routes(model, ensure_config(config).get("configurable", {}))[0].with_options(options or {})
        return Route(first.model, routing(first.options)).bound

    def default(self, model: Runnable[Any, Any]) -> BaseChatModel | None:
        """The bare model of a call that chooses nothing, if there is one."""
        try:
            return self.routes(model, {})[0].model
        except NoModelChosen:
            return None

    def routes(self, model: Runnable[Any, Any], chosen: Mapping[str, Any]) -> list[Route]:
        """The model that answers first, and then its fallbacks. `chosen` is a config's `configurable`."""
        if isinstance(model, RunnableBindingBase):
            inner = self.routes(model.bound, {**model.config.get("configurable", {}), **chosen})
            return [route.with_options(model.kwargs) for route in inner]
        if isinstance(model, RunnableWithFallbacks):
            # A fallback may be any runnable, such as one that gives a fixed apology.
            others = [one for one in model.fallbacks if _holds_chat_model(one)]
            return [route for one in (model.runnable, *others) for route in self.routes(one, chosen)]
        if isinstance(model, DynamicRunnable):
            own = {spec.id: chosen[spec.id] for spec in model.config_specs if spec.id in chosen}
            inner, config = self._once((id(model), model, own), lambda: model.prepare({"configurable": own}))
            return self.routes(inner, {**chosen, **config.get("configurable", {})})
        if isinstance(model, _ConfigurableModel):
            return [self._configured(model, chosen)]
        if not isinstance(model, BaseChatModel):
            raise UsageError(f"`model` is a {type(model).__name__}. Pass the chat model itself, not a chain around it.")
        return [Route(model)]

    def _configured(self, model: _ConfigurableModel, chosen: Mapping[str, Any]) -> Route:
        # LangChain has no public way to the model that a config chooses.
        arguments = model._default_config | model._model_params({"configurable": dict(chosen)})
        if not arguments.get("model"):
            raise NoModelChosen("The configurable model names none. Give it a default, or a `model` in the config.")
        route = Route(self._once(arguments, lambda: init_chat_model(**arguments)))
        for method, _, options in model._queued_declarative_operations:
            if method == "bind_tools":
                route = route.with_options(options)
        return route

    def _once(self, choices: object, build: Callable[[], Any]) -> Any:
        # Compared, not hashed or printed: they may hold a dict, or a key that prints as asterisks.
        for known, built in tuple(self._built):
            if known == choices:
                return built
        self._built.append((choices, built := build()))
        return built


def routes(model: Runnable[Any, Any]) -> list[Route]:
    """The routes of a call that chooses nothing."""
    return Router().routes(model, {})


def _holds_chat_model(model: Runnable[Any, Any]) -> bool:
    if isinstance(model, RunnableBindingBase):
        return _holds_chat_model(model.bound)
    return isinstance(model, BaseChatModel | RunnableWithFallbacks | DynamicRunnable | _ConfigurableModel)
