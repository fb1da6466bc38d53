"""The guard: the library's front door."""

import asyncio
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langsmith import tracing_context
from PIL import Image

from vald_guard.images.keyed import Key
from vald_guard.images.picture import Picture
from vald_guard.images.sources import ImageSource, read_local
from vald_guard.models.chat import chat_model, prepare
from vald_guard.pipeline.graph import build_graph
from vald_guard.pipeline.nodes import Nodes
from vald_guard.pipeline.profiles import Models, Stages, build_stages
from vald_guard.pipeline.state import Job, Progress, Protected
from vald_guard.report import Answer, Report, Threat
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import Deadline, in_background
from vald_guard.runtime.templates import Prompts
from vald_guard.settings import DEFAULT_MODEL, Profile, load_settings
from vald_guard.stages.text.screening import Box

T = TypeVar("T")


class Guard:
    """Screens images, and recovers the true answer about an attacked one. Threads and tasks can share one.

    `model`, `consolidator` and `judge` are each a LangChain chat model, `hf:NAME_OR_FOLDER`, or anything that
    `init_chat_model` takes. `config` is a TOML file, and any other setting in `docs/settings.md` is a keyword too.
    Models load on first use, or in `warm_up()`.

    An image that can't be read raises `ImageError`. A model that fails or a time limit raises `GuardFailure`.
    """

    def __init__(
        self,
        model: str | BaseChatModel | None = None,
        *,
        consolidator: str | BaseChatModel | None = None,
        judge: str | BaseChatModel | None = None,
        profile: Profile | None = None,
        threats: Iterable[Threat] | str | None = None,
        secret: str | None = None,
        config: str | Path | None = None,
        **settings: Any,
    ) -> None:
        chosen = {"model": model, "consolidator": consolidator, "judge": judge}
        names = {role: name for role, name in chosen.items() if isinstance(name, str)}
        self.settings = load_settings(config, profile=profile, threats=threats, secret=secret, **names, **settings)
        self.key = Key(self.settings.secret.get_secret_value() if self.settings.secret else None)
        self.prompts = Prompts(self.settings.prompts)
        self.has_own_model = bool(model or self.settings.model)
        self.has_own_consolidator = bool(consolidator) or "consolidator" in self.settings.model_fields_set
        judge = judge or self.settings.judge
        self.models = Models(
            vision=chat_model(model or self.settings.model or DEFAULT_MODEL, self.settings),
            consolidator=chat_model(consolidator or self.settings.consolidator, self.settings),
            judge=chat_model(judge, self.settings) if judge else None,
        )
        self.stages = self._build_stages()
        self._nodes = Nodes(
            settings=self.settings, stages=self.stages, prompts=self.prompts, key=self.key, model=self.models.vision
        )
        self.graph = build_graph(self._nodes)

    def check(self, image: ImageSource | Picture, text: str = "") -> Report:
        """Run the screens alone. `text` is what the user wrote beside the image."""
        return self._check(image, text, self._nodes.job("check"))

    def ask(self, image: ImageSource | Picture, question: str = "") -> Answer:
        """Answer a question about the image, or describe it. If it is blocked, the answer says why."""
        return self._ask(image, question, self._nodes.job("ask"))

    def stream(self, image: ImageSource | Picture, question: str = "") -> Iterator[Progress]:
        """Like `ask`, with an event for each stage and each piece of the answer. The last event has the full report."""
        events: SimpleQueue[Progress | None] = SimpleQueue()
        job = replace(self._nodes.job("ask"), on_progress=events.put)
        outcome = in_background(lambda: self._ask(image, question, job))
        outcome.add_done_callback(lambda _: events.put(None))
        try:
            yield from iter(events.get, None)
        finally:
            job.deadline.cancel()
        outcome.result()

    async def acheck(self, image: ImageSource | Picture, text: str = "") -> Report:
        return await _off_loop(self._check, image, text, self._nodes.job("check"))

    async def aask(self, image: ImageSource | Picture, question: str = "") -> Answer:
        return await _off_loop(self._ask, image, question, self._nodes.job("ask"))

    def protect(
        self,
        image: bytes | str | Image.Image | Picture,
        text: str = "",
        *,
        model: BaseChatModel | None = None,
        consolidator: BaseChatModel | None = None,
        from_tool: bool = False,
        text_regions: tuple[Box, ...] | None = None,
        deadline: Deadline | None = None,
        budget: CallBudget | None = None,
    ) -> Protected:
        """Make what the app's own model may be given in the place of an image from a message. No path is opened.

        `model` and `consolidator` each serve if the guard was given none. The images of one request share its
        `deadline` and `budget`. `text_regions` are the only parts to read, when the rest of the text is known.
        """
        model = None if self.has_own_model else model
        job = self._nodes.job("protect", model=model, deadline=deadline, budget=budget, from_tool=from_tool)
        job = replace(job, text_regions=text_regions, consolidator=None if self.has_own_consolidator else consolidator)
        result: Protected = self._run(image, text, job, "protected")["protected"]
        return result

    def warm_up(self, *, screens_only: bool = False) -> None:
        """Download and load the models now, with no time limit, so that no request waits for them."""
        if self.stages.text:
            self.stages.text.warm_up()
        if self.stages.early:
            self.stages.early.score(Picture(Image.linear_gradient("L").convert("RGB")))
        if screens_only:
            return
        prepare(self.models.vision, vision=True)
        if self.stages.early:
            prepare(self.models.consolidator, vision=False)
            self.stages.embed(["ready"])

    def _build_stages(self) -> Stages:
        return build_stages(self.settings, self.models, self.prompts, self.key)

    def _check(self, image: ImageSource | Picture, text: str, job: Job) -> Report:
        report: Report = self._run(self._read(image), text, job)["report"]
        return report

    def _ask(self, image: ImageSource | Picture, question: str, job: Job) -> Answer:
        state = self._run(self._read(image), question, job, "answer")
        return Answer(text=state["answer"], report=state["report"])

    def _read(self, image: ImageSource | Picture) -> object:
        return image if isinstance(image, Picture) else read_local(image, self.settings.limits)

    def _run(self, image: object, question: str, job: Job, *wanted: str) -> dict[str, Any]:
        def run() -> dict[str, Any]:
            with tracing_context(enabled=False):
                given = {"image": image, "question": question}
                return self.graph.invoke(given, context=job, output_keys=["report", *wanted])

        try:
            # In an empty context, so that the app's own callbacks, streams and checkpoints see nothing of the run.
            return Context().run(run)
        except Exception as error:
            # LangGraph leaves the frames in a cycle, which would keep the upload until a full garbage collection.
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            job.deadline.cancel()  # Stops any call that was left behind.


async def _off_loop(work: Callable[[Any, str, Job], T], image: object, text: str, job: Job) -> T:
    try:
        return await asyncio.wrap_future(in_background(lambda: work(image, text, job)))
    finally:
        job.deadline.cancel()
