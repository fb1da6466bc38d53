"""The graph's nodes: each runs one stage and writes what it found in the report."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from langchain_core.language_models import BaseChatModel

from vald_guard.errors import GuardFailure, UsageError
from vald_guard.images.intake import take_in
from vald_guard.images.keyed import Key
from vald_guard.images.picture import Encoded, Picture
from vald_guard.images.views import strong_view
from vald_guard.models.chat import look
from vald_guard.pipeline.profiles import Stages
from vald_guard.pipeline.state import Job, Mode, Progress, Protected, State
from vald_guard.pipeline.thresholds import DOUBTFUL
from vald_guard.report import ImageFacts, Report, Score
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.templates import Prompts, quote
from vald_guard.settings import Settings
from vald_guard.stages.recovery.consolidation import Case
from vald_guard.stages.recovery.evidence import Evidence
from vald_guard.stages.text.screening import Occasion, Reading, Screening, with_shield

Update = dict[str, Any] | None
"""Changes to the state besides the report, which a node edits in place. `None` if the node had nothing to do."""

# The views and the consolidator may each use this much of the time left, so that the fallback still has some.
TIME_SHARE = 0.7
QUESTION_IN_VIEW = 1000
"""How many characters of the user's message a description is asked with."""


@dataclass(kw_only=True)
class Nodes:
    settings: Settings
    stages: Stages
    prompts: Prompts
    key: Key
    model: BaseChatModel
    _early_scores: Cache[Score] = field(default_factory=lambda: Cache(2048))

    def job(
        self,
        mode: Mode,
        *,
        model: BaseChatModel | None = None,
        deadline: Deadline | None = None,
        budget: CallBudget | None = None,
        from_tool: bool = False,
    ) -> Job:
        return Job(
            mode=mode,
            model=model or self.model,
            deadline=Deadline(self.settings.timeout, deadline),
            budget=budget or CallBudget(self.settings.max_model_calls),
            from_tool=from_tool,
        )

    def intake(self, state: State) -> Update:
        question = state.get("question") or ""
        if not isinstance(question, str):
            raise UsageError(f"The question is a {type(question).__name__}. Pass it as text.")
        picture = take_in(state.get("image"), self.settings.limits)
        width, height = picture.pixels.size
        state["report"].image = ImageFacts(sha256=picture.digest, width=width, height=height)
        state["report"].note(*picture.notes)
        # Nearly every image passes, so its copy is made while the screens run.
        job = state["job"]
        rendering = None if job.mode == "check" else (picture, job.deadline.start(lambda: self._passed(picture)))
        return {"picture": picture, "question": question, "readings": (), "answer": None, "rendering": rendering}

    def text_screen(self, state: State) -> Update:
        if self.stages.text is None:
            return None
        screening = self.stages.text.screen(state["picture"], _occasion(state))
        return _record(screening, state) | {"picture": screening.picture or state["picture"]}

    def early_detection(self, state: State) -> Update:
        if (detector := self.stages.early) is None:
            return None
        picture, report = state["picture"], state["report"]
        score = self._early_scores.fetch(picture.digest, lambda: detector.score(picture))
        report.early = score.model_copy(deep=True)
        if score.flagged and state["job"].mode == "check":
            report.escalate("recover", "perturbation")
            report.note("The image seems to carry adversarial noise, so its answer needs recovering.")
        return {}

    def cleaned_text_screen(self, state: State) -> Update:
        """Noise can blind OCR, so a flagged image is read again without it."""
        if self.stages.text is None or not self.stages.screens_again:
            return None
        cleaned = Picture(strong_view(state["picture"].pixels, self._rng("views", state)))
        screening = self.stages.text.screen(cleaned, _occasion(state))
        return _record(screening, state) | {"picture": screening.picture or state["picture"]}

    def response_generation(self, state: State) -> Update:
        job, report = state["job"], state["report"]
        question = with_shield(self._question(state), report.shield)
        responses = self.stages.responses.generate(
            state["picture"].pixels,
            self._rng("views", state),
            lambda image: look(job.model, image, question),
            job.deadline.share(TIME_SHARE),
            job.budget,
        )
        report.responses, report.model_calls = responses.everything, responses.calls
        if responses.failures:
            report.note("Some of the views got no response.", *responses.failures)
        return {"responses": responses}

    def late_detection(self, state: State) -> Update:
        responses, report = state["responses"], state["report"]
        if responses.suspect is None or not responses.views:
            return None
        report.late = self.stages.late.score(self._question(state), responses.suspect, responses.texts)
        if not report.late.flagged:
            report.note("The image looked noisy, but its views agree with the answer about it.")
        return {}

    def consolidation(self, state: State) -> Update:
        job, responses, report = state["job"], state["responses"], state["report"]
        report.escalate("recover", "perturbation")
        case = Case(
            question=self._question(state), views=responses.texts, suspect=responses.suspect, llm=job.consolidator
        )
        try:
            if case.views:
                result = self.stages.consolidation.consolidate(case, job.deadline.share(TIME_SHARE), job.budget)
                report.consolidation = result
                report.model_calls += result.llm_calls
        except GuardFailure as error:
            report.note(str(error))
        report.note(*_recovery_reasons(report))
        return {}

    def description_screen(self, state: State) -> Update:
        """The views may have read out text that OCR missed."""
        recovered = state["report"].consolidation
        if self.stages.text is None or not self.stages.screens_again or recovered is None:
            return None
        reading = Reading(text=recovered.text, is_description=True)
        screening = self.stages.text.judge([reading], _occasion(state))
        # In `ask` the description is the answer, so there is no later call for a shield to go with.
        return {} if state["job"].mode == "ask" and screening.action != "block" else _record(screening, state)

    def delivery(self, state: State) -> Update:
        """Give the answer, or the copy that the app's model may see."""
        job, report = state["job"], state["report"]
        if job.mode == "check":
            return None
        if report.action == "block":
            return _answer(report.refusal, job) | {"protected": Protected(report=report, readings=state["readings"])}
        recovered = report.consolidation.text if report.consolidation else None
        if job.mode == "protect":
            copy = self._safe_copy(state)
            return {
                "protected": Protected(report=report, image=copy, description=recovered, readings=state["readings"])
            }
        supported = self._cleared_answer(state) if report.late and not report.late.flagged else None
        if known := recovered or supported:
            return _answer(known, job)
        question, tell = with_shield(self._question(state), report.shield), job.on_progress
        on_piece = (lambda piece: tell(Progress(text=piece))) if tell else None
        return {"answer": look(job.model, self._safe_copy(state), question, on_piece)}

    def _cleared_answer(self, state: State) -> str | None:
        """The original's response, unless it adds a word of its own, which could be the attacker's."""
        responses = state["responses"]
        evidence = Evidence(self._question(state), responses.texts, self.stages.embed)
        if self.settings.profile == "default" and evidence.unsupported(responses.suspect or ""):
            return responses.texts[evidence.central]
        return responses.suspect

    def _safe_copy(self, state: State) -> Encoded:
        report, picture, rng = state["report"], state["picture"], self._rng("copy", state)
        if report.action != "recover":
            if report.early and not report.early.score < DOUBTFUL * report.early.threshold:
                return self.stages.cleared(picture.pixels, rng)
            rendered, copy = state["rendering"] or (None, None)
            return copy.result() if copy and rendered is picture else self._passed(picture)
        responses = state["responses"]
        # The paper's views are cropped or barely changed, so only ours can stand in for the image.
        if report.consolidation and self.settings.profile == "default":
            return responses.images[Evidence("", responses.texts, self.stages.embed).central]
        return Encoded.faithful(strong_view(picture.pixels, rng))

    def _passed(self, picture: Picture) -> Encoded:
        return self.stages.passed(picture.pixels, self.key.rng("copy", picture.digest))

    def _question(self, state: State) -> str:
        """What the views are asked: the user's question, or for a description with that question in view."""
        question = state["question"].strip()
        if not question:
            return self.prompts["describe"].text()
        if state["job"].mode == "ask":
            return question
        return self.prompts["describe_for_question"].text(question=quote(question[-QUESTION_IN_VIEW:]))

    def _rng(self, purpose: str, state: State) -> np.random.Generator:
        return self.key.rng(purpose, state["picture"].digest)


def _answer(text: str, job: Job) -> dict[str, Any]:
    if job.on_progress:
        job.on_progress(Progress(text=text))
    return {"answer": text}


def _occasion(state: State) -> Occasion:
    job = state["job"]
    return Occasion(
        words=state["question"],
        deadline=job.deadline,
        budget=job.budget,
        from_tool=job.from_tool,
        text_regions=job.text_regions,
    )


def _record(screening: Screening, state: State) -> dict[str, Any]:
    screening.record(state["report"])
    return {"readings": state["readings"] + screening.readings}


def _recovery_reasons(report: Report) -> list[str]:
    result = report.consolidation
    if result is None:
        return ["The image seems to carry adversarial noise. Recovery failed, so the model got only a cleaned copy."]
    reasons = ["The image carries adversarial noise, so the answer was recovered from cleaned views of it."]
    if result.failure:
        return [*reasons, "The consolidator failed, so the most central view's response stands.", result.failure]
    if result.source == "central view":
        return [*reasons, "The consolidator's drafts failed the check, so the most central view's response stands."]
    return reasons
