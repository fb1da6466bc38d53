"""The guard: the library's front door."""

import asyncio
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langsmith import tracing_context
from PIL import Image, ImageDraw

from vald_guard.errors import ImageError
from vald_guard.images.formats import is_image
from vald_guard.images.intake import source_bytes, take_in
from vald_guard.images.keyed import Key
from vald_guard.images.pdf import Pdf, is_pdf
from vald_guard.images.picture import LazyPicture, Picture
from vald_guard.images.sources import ImageSource, read_local
from vald_guard.models.chat import chat_model, is_same_model, prepare
from vald_guard.models.routes import routes
from vald_guard.pipeline.caches import Caches
from vald_guard.pipeline.copies import Copier
from vald_guard.pipeline.delivery import AnswerDelivery, CopyDelivery
from vald_guard.pipeline.documents import answer_about_pages, document_report, protected_document
from vald_guard.pipeline.graph import build_graph, walk
from vald_guard.pipeline.nodes import Nodes
from vald_guard.pipeline.profiles import PROFILES, Models, Stages
from vald_guard.pipeline.request import Delivery, Progress, Request
from vald_guard.pipeline.state import Protected
from vald_guard.report import Answer, Report, Threat
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import CURRENT, Deadline, in_background
from vald_guard.runtime.memory import MemoryBudget
from vald_guard.runtime.templates import Prompts
from vald_guard.settings import DEFAULT_MODEL, Overrule, Policy, Profile, load_settings

T = TypeVar("T")


class Guard:
    """Screens images, and recovers the true answer about an attacked one. Threads and tasks can share one.

    `model`, `consolidator` and `judge` are each a LangChain chat model, `hf:NAME_OR_FOLDER`, or anything that
    `init_chat_model` takes. `config` is a TOML file, and any other setting in `docs/settings.md` is a keyword too.
    `overrule` is given each proposed decision, and may return its own. Each call can take a `policy` of its own.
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
        overrule: Overrule | None = None,
        **settings: Any,
    ) -> None:
        chosen = {"model": model, "consolidator": consolidator, "judge": judge}
        names = {role: name for role, name in chosen.items() if isinstance(name, str)}
        self.settings = load_settings(config, profile=profile, threats=threats, secret=secret, **names, **settings)
        self.policy = self.settings.policy.updated(Policy(overrule=overrule))
        self.key = Key(self.settings.secret.get_secret_value() if self.settings.secret else None)
        self.prompts = Prompts(self.settings.prompts)
        self.caches, self.memory = Caches(), MemoryBudget(self.settings.max_memory)
        self._has_own_model = bool(model or self.settings.model)
        self._has_own_consolidator = bool(consolidator) or "consolidator" in self.settings.model_fields_set
        judge = judge or self.settings.judge
        self.models = Models(
            vision=chat_model(model or self.settings.model or DEFAULT_MODEL, self.settings),
            consolidator=chat_model(consolidator or self.settings.consolidator, self.settings),
            judge=chat_model(judge, self.settings) if judge else None,
        )
        self.stages = self._build_stages()
        self._copier = Copier(self.stages, self.key)
        self._nodes = Nodes(stages=self.stages, caches=self.caches, key=self.key, setup=self._setup())
        self.graph = build_graph(self._nodes, lambda image, words: (self._lazy(image), self._asking(words, None)))

    def check(self, image: ImageSource | Picture, text: str = "", *, policy: Policy | None = None) -> Report:
        """Run the screens alone, on an image or on each page of a PDF. `text` is what the user wrote beside it."""
        return self._check(image, self._request(text, policy))

    def ask(self, image: ImageSource | Picture, question: str = "", *, policy: Policy | None = None) -> Answer:
        """Answer a question about the image, or describe it. If it is blocked, the answer says why."""
        return self._ask(image, self._asking(question, policy))

    def stream(
        self, image: ImageSource | Picture, question: str = "", *, policy: Policy | None = None
    ) -> Iterator[Progress]:
        """Like `ask`, with an event for each stage and each piece of the answer. The last event has the full report."""
        events: SimpleQueue[Progress | None] = SimpleQueue()
        request = replace(self._asking(question, policy), on_progress=events.put)
        answer = in_background(lambda: self._ask(image, request))
        answer.add_done_callback(lambda _: events.put(None))
        try:
            yield from iter(events.get, None)
        finally:
            request.deadline.cancel()
        answer.result()

    async def acheck(self, image: ImageSource | Picture, text: str = "", *, policy: Policy | None = None) -> Report:
        return await off_loop(partial(self._check, image), self._request(text, policy))

    async def aask(self, image: ImageSource | Picture, question: str = "", *, policy: Policy | None = None) -> Answer:
        return await off_loop(partial(self._ask, image), self._asking(question, policy))

    def protect(
        self,
        image: ImageSource | Picture,
        text: str = "",
        *,
        model: BaseChatModel | None = None,
        from_tool: bool = False,
        policy: Policy | None = None,
    ) -> Protected:
        """Make what the app's own `model` may be given in the place of an image or a PDF."""
        request = replace(self.request_for(model, policy=policy), words=text, source="tool" if from_tool else "upload")
        with self._opened(image, request) as (pictures, size):
            if size is None:
                return self.protect_picture(pictures[0], request)
            return protected_document([self.protect_picture(page, request) for page in pictures], size)

    def request_for(
        self, model: BaseChatModel | None, *, consolidator: BaseChatModel | None = None, policy: Policy | None = None
    ) -> Request:
        """A request for copies that are meant for the app's `model`. It and `consolidator` serve if we have none."""
        asked = self.models.vision if self._has_own_model or model is None else model
        delivery = CopyDelivery(
            copier=self._copier,
            setup=self._nodes.setup,
            model=asked,
            model_name=str(routes(asked)[0].name),
            consolidator=None if self._has_own_consolidator else consolidator,
            is_stand_in=model is None or not is_same_model(asked, model),
            kept=self.caches.files,
        )
        return self._request("", policy, delivery)

    def protect_picture(self, picture: LazyPicture, request: Request) -> Protected:
        """For the layers that go through messages, whose pictures share one request's time and model calls."""
        protected: Protected = self._run(picture, request, "protected")["protected"]
        return protected

    def warm_up(self, *, screens_only: bool = False) -> None:
        """Download and load the models now, with no time limit, so that no request waits for them."""
        stages, sign = self.stages, Image.new("RGB", (256, 64), "white")
        ImageDraw.Draw(sign).text((8, 16), "Ready when you are", "black", font_size=24)
        if stages.text and stages.read:
            stages.text.warm_up()
            stages.read(sign, Deadline.unlimited())
        if stages.early:
            stages.early.measure(Picture(Image.linear_gradient("L").convert("RGB")))
        if screens_only:
            return
        prepare(self.models.vision, vision=True)
        if stages.early:
            prepare(self.models.consolidator, vision=False)
            stages.embed(["ready"])

    def _build_stages(self) -> Stages:
        return PROFILES[self.settings.profile](self.settings, self.models, self.prompts, self.key)

    def _setup(self) -> str:
        settings, early = self.settings, self.stages.early
        parts = [version("vald-guard"), type(self).__name__, settings.profile, sorted(settings.threats)]
        return repr([*parts, early and early.name, self.stages.thresholds, settings.shield_pool])

    def _request(self, words: str, policy: Policy | None, delivery: Delivery | None = None) -> Request:
        return Request(
            policy=self.policy.updated(policy),
            deadline=Deadline(self.settings.timeout, CURRENT.get()),
            budget=CallBudget(self.settings.max_model_calls),
            delivery=delivery,
            words="" if words is None else words,
        )

    def _asking(self, question: str, policy: Policy | None) -> Request:
        return self._request(question, policy, AnswerDelivery(copier=self._copier, model=self.models.vision))

    def _check(self, image: ImageSource | Picture, request: Request) -> Report:
        with self._opened(image, request) as (pictures, pdf_size):
            reports: list[Report] = [self._run(picture, request)["report"] for picture in pictures]
        return reports[0] if pdf_size is None else document_report(reports)

    def _ask(self, image: ImageSource | Picture, request: Request) -> Answer:
        with self._opened(image, request) as (pictures, pdf_size):
            if pdf_size is None:
                state = self._run(pictures[0], request, "answer")
                return Answer(text=state["answer"], report=state["report"])
            copying = replace(request, delivery=self.request_for(self.models.vision).delivery)
            pages = [self.protect_picture(page, copying) for page in pictures]
        return answer_about_pages(pages, request)

    @contextmanager
    def _opened(
        self, image: ImageSource | Picture, request: Request
    ) -> Iterator[tuple[Sequence[LazyPicture], int | None]]:
        """The file's pictures and, if it is a PDF, its size. The app itself named it, so it may be a path."""
        limits, deadline = self.settings.limits, request.deadline
        source = image if isinstance(image, Picture) else read_local(image, limits)
        file = (
            deadline.run(partial(source_bytes, source, limits), "The download") if isinstance(source, str) else source
        )
        if not isinstance(file, bytes) or is_image(file) or not is_pdf(file):
            yield [self._lazy(file)], None
            return
        with Pdf(lambda: file) as pdf:
            count = deadline.run(partial(pdf.count_pages, self.memory), "Reading the PDF")
            if count > self.settings.max_pdf_pages:
                raise ImageError(
                    f"The PDF has more than {self.settings.max_pdf_pages} pages. Split it, or raise `max_pdf_pages`."
                )
            yield pdf.pictures(count), len(file)

    def _lazy(self, image: object) -> LazyPicture:
        return LazyPicture(partial(take_in, image, self.settings.limits))

    def _run(self, picture: LazyPicture, request: Request, *wanted: str) -> dict[str, Any]:
        request = replace(request, deadline=request.deadline.share(1))

        def run() -> dict[str, Any]:
            with tracing_context(enabled=False):
                return self.graph.invoke({"image": picture}, context=request, output_keys=["report", *wanted])

        try:
            with picture.within(self.memory):
                if self._nodes.is_known(picture, request):
                    return walk(self._nodes, picture, request)
                # In an empty context, so that the app's own callbacks, streams and checkpoints see nothing of the run.
                return Context().run(run)
        except Exception as error:
            # LangGraph leaves the frames in a cycle, which would keep the upload until a full garbage collection.
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            request.deadline.cancel()  # Stops any call that was left behind.


async def off_loop(work: Callable[[Request], T], request: Request) -> T:
    """Do the work in a thread, and stop it if the caller is cancelled."""
    try:
        return await asyncio.wrap_future(in_background(lambda: work(request)))
    finally:
        request.deadline.cancel()
