"""Acting on a decision: the answer to the user's question, or a copy for the app's own model."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel

from vald_guard.models.chat import look
from vald_guard.pipeline.copies import Copier, decided_edits, remaining_edits
from vald_guard.pipeline.observations import CopyRecord, Edits
from vald_guard.pipeline.reporting import report_on
from vald_guard.pipeline.request import Progress
from vald_guard.pipeline.state import Check, Protected
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.templates import quote
from vald_guard.stages.shields.choice import with_shield

QUESTION_IN_VIEW = 1000
"""How many characters of the user's message a description is asked with."""


@dataclass(kw_only=True)
class AnswerDelivery:
    """The views are asked the user's own question, so what is recovered is the answer. Each call gets a new one."""

    copier: Copier
    model: BaseChatModel
    consolidator: BaseChatModel | None = None
    is_stand_in: bool = False
    can_shield_description: bool = False
    kept: Cache[Any] = field(default_factory=lambda: Cache(0))
    model_name: str = ""

    def question(self, words: str) -> str:
        return words.strip() or self.copier.stages.prompts["describe"].text()

    def deliver(self, check: Check) -> dict[str, Any]:
        request, tell = check.request, check.request.on_progress
        if known := self._known_answer(check):
            if tell:
                tell(Progress(text=known))
            return {"answer": known}
        check.delivered = decided_edits(check)
        copy = self.copier.copy(check, check.delivered)
        question = with_shield(self.question(request.words), check.decided.shield)
        on_piece = (lambda piece: tell(Progress(text=piece))) if tell else None
        return {"answer": request.deadline.run(partial(look, self.model, copy, question, on_piece), "The model")}

    def _known_answer(self, check: Check) -> str | None:
        recovery, request = check.recovery, check.request
        if check.decided.action == "block":
            return report_on(check).refusal
        if recovery and recovery.consolidation:
            return recovery.consolidation.text
        if recovery and recovery.late and not recovery.late.flagged:
            answer = partial(self.copier.stages.cleared_answer, self.question(request.words), check.responses)
            return request.deadline.run(answer, "Choosing the answer")
        return None


@dataclass(kw_only=True)
class CopyDelivery:
    """The views are asked for a description, which goes to the app's model with the copy. `setup` is the guard's."""

    copier: Copier
    setup: str
    model: BaseChatModel
    model_name: str
    consolidator: BaseChatModel | None
    is_stand_in: bool
    kept: Cache[Any]
    can_shield_description: bool = True

    def question(self, words: str) -> str:
        prompts, words = self.copier.stages.prompts, words.strip()[-QUESTION_IN_VIEW:]
        return prompts["describe_for_question"].text(question=quote(words)) if words else prompts["describe"].text()

    def deliver(self, check: Check) -> dict[str, Any]:
        decision, recovery, previous = check.decided, check.recovery, check.request.previous
        has_failure = recovery and (recovery.failures or (recovery.consolidation and recovery.consolidation.failure))
        is_final = not has_failure and not (decision.findings and check.request.outages)
        if decision.action == "block":
            return {"protected": Protected(report=check.blank_report, is_final=is_final)}
        edits = remaining_edits(check)
        check.delivered = previous.edits.then(edits) if previous else edits
        record = CopyRecord(setup=self.setup, observations=check.observations, recovery=recovery, edits=check.delivered)
        protected = Protected(report=check.blank_report, shields=decision.shields, record=record, is_final=is_final)
        if previous and edits == Edits():
            return {"protected": protected}
        description = recovery.consolidation.text if recovery and recovery.consolidation and check.viewed else None
        copy, captions = self.copier.copy(check, edits), self._captions(check, edits, description)
        return {
            "protected": replace(
                protected,
                image=copy,
                description=description,
                captions=captions,
                page_text=self._page_text(check, edits),
            )
        }

    def _captions(self, check: Check, edits: Edits, description: str | None) -> tuple[str, ...]:
        prompts, observations, captions = self.copier.stages.prompts, check.observations, []
        if description:
            captions.append(prompts["recovered_description"].text(description=quote(description)))
        if edits.erased:
            boxes = ", ".join(str(observations.box_around([outline])) for outline in edits.erased)
            captions.append(prompts["erased_notice"].text(boxes=boxes))
        return tuple(captions)

    def _page_text(self, check: Check, edits: Edits) -> str | None:
        """A copy of ours has its text beside it already, unless more is erased now."""
        layer = check.observations.text_layer_without(check.decided.erase)
        if layer is None or (check.request.previous and not edits.erased):
            return None
        return self.copier.stages.prompts["pdf_page"].text(page=str(check.observations.page), text=quote(layer.text))
