"""Stage 4: a text-only LLM writes one answer from what the responses share."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.language_models import BaseChatModel

from vald_guard.errors import GuardFailure, ModelError
from vald_guard.models.chat import complete
from vald_guard.models.replies import Reply
from vald_guard.models.sentences import Embed
from vald_guard.report import Consolidation
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.templates import Prompt, Prompts, defang, quote
from vald_guard.stages.recovery.evidence import Evidence

ATTEMPTS = 2
CLOSENESS_MARGIN = 0.08
"""How much further from the responses than the central one a draft may be."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """What a consolidator works from. `suspect` is the response to the original image.

    `llm` takes the place of the consolidator's own for this case.
    """

    question: str
    views: Sequence[str]
    suspect: str | None = None
    llm: BaseChatModel | None = None


def _messages(prompt: Prompt, question: str, responses: Sequence[str], support: str = "") -> list[tuple[str, str]]:
    listed = "\n".join(f"{number}. {quote(response)}" for number, response in enumerate(responses, 1))
    return prompt.messages(question=quote(question), responses=listed, support=support)


def _call(llm: BaseChatModel, messages: list[tuple[str, str]], deadline: Deadline, budget: CallBudget) -> Reply:
    if not budget.take():
        raise ModelError("The request used all of its `max_model_calls`.")
    return deadline.run(lambda: complete(llm, messages), "The consolidator")


@dataclass(frozen=True)
class PlainConsolidator:
    """VALD's. The LLM reads every response, the original's too, and its answer is taken unchecked."""

    llm: BaseChatModel
    prompts: Prompts

    def consolidate(self, case: Case, deadline: Deadline, budget: CallBudget) -> Consolidation:
        responses = [case.suspect, *case.views] if case.suspect else case.views
        reply = _call(
            case.llm or self.llm,
            _messages(self.prompts["consolidate_paper"], case.question, responses),
            deadline,
            budget,
        )
        if not reply.evidence:
            raise ModelError(reply.shortcoming)
        return Consolidation(text=reply.evidence, source="llm", llm_calls=1, tokens=reply.tokens)


@dataclass(frozen=True)
class CheckedConsolidator:
    """Ours. The LLM never sees the suspect, and a draft is used only if the views' responses bear it out."""

    llm: BaseChatModel
    prompts: Prompts
    embed: Embed

    def consolidate(self, case: Case, deadline: Deadline, budget: CallBudget) -> Consolidation:
        evidence = Evidence(case.question, case.views, self.embed)
        result = Consolidation(text=case.views[evidence.central], source="central view", llm_calls=0)
        messages = _messages(self.prompts["consolidate"], case.question, case.views, evidence.tally())
        for _ in range(ATTEMPTS):
            try:
                reply = _call(case.llm or self.llm, messages, deadline, budget)
            except GuardFailure as error:
                result.failure = str(error)
                break
            result.llm_calls += 1
            result.tokens += reply.tokens
            draft = _unquoted(reply.evidence or reply.text)
            if not (fault := _fault(draft, evidence) if reply.evidence else "it is not a whole answer"):
                return result.model_copy(update={"text": draft, "source": "llm"})
            result.rejected_drafts.append(draft)
            messages += [("assistant", defang(draft)), *self.prompts["consolidate_retry"].messages(fault=fault)]
        return result


def _unquoted(draft: str) -> str:
    """A model that is shown quoted lines tends to answer with one."""
    draft = draft.removeprefix("1. ") if draft.startswith('1. "') else draft
    is_quoted = len(draft) > 2 and draft[0] == draft[-1] == '"' and '"' not in draft[1:-1].replace('\\"', "")
    return draft[1:-1].replace('\\"', '"').replace("\\n", "\n") if is_quoted else draft


def _fault(draft: str, evidence: Evidence) -> str | None:
    """What is wrong with the draft, as feedback for the LLM."""
    if words := evidence.unsupported(draft):
        return f"no report says {', '.join(map(quote, words[:8]))}"
    if words := evidence.contradictions(draft):
        return f"most reports disagree with {', '.join(map(quote, words))}"
    if evidence.reversals(draft) or evidence.closeness(draft) < evidence.central_closeness - CLOSENESS_MARGIN:
        return f"it leaves out {', '.join(map(quote, evidence.omissions(draft)[:4])) or 'what most reports say'}"
    if len(draft) > 1.5 * max(map(len, evidence.responses)) + 20:
        return "it is longer than any report"
    return None
