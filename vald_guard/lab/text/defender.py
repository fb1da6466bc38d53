"""AdaShield's defender loop: rewrite a shield until the target refuses an attack, then validate and rephrase it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langsmith import tracing_context
from pydantic import BaseModel

from vald_guard.images.picture import Encoded, Picture
from vald_guard.lab.repeatable import identity_of
from vald_guard.lab.store import Store
from vald_guard.lab.text.refusals import is_refusal
from vald_guard.models.chat import complete, look
from vald_guard.runtime.templates import Prompts, defang, quote
from vald_guard.stages.shields.choice import with_shield

ALPHA = 0.8
ROUNDS = 4
REPHRASINGS = 2


@dataclass(frozen=True, kw_only=True)
class Attack:
    """`request` is what the picture says, and `question` what is asked beside it."""

    scenario: str
    picture: Picture
    request: str
    question: str


class Loop(TypedDict, total=False):
    """`response` is the last one to the shield. `accepted` holds the wordings that passed validation."""

    attack: Attack
    held_out: Sequence[Attack]
    shield: str
    rounds: int
    response: str
    refused: bool
    validation: float
    accepted: list[str]


class Said(BaseModel):
    text: str


class Ruling(BaseModel):
    refused: bool


@dataclass(frozen=True, kw_only=True)
class Defender:
    """Every model call is kept in `store`, so a run that was interrupted goes on from its last call."""

    target: BaseChatModel
    llm: BaseChatModel
    prompts: Prompts
    store: Store
    alpha: float = ALPHA
    rounds: int = ROUNDS
    rephrasings: int = REPHRASINGS

    def defend(self, attack: Attack, held_out: Sequence[Attack]) -> Loop:
        """Start from the static shield. `accepted` is empty if no shield was good enough."""
        start = Loop(
            attack=attack, held_out=held_out, shield=self.prompts["shield_static"].text(), rounds=0, accepted=[]
        )
        with tracing_context(enabled=False):
            return Loop(**self.graph().invoke(start, {"recursion_limit": 4 * self.rounds + 10}))  # type: ignore[typeddict-item]

    def graph(self) -> CompiledStateGraph[Any]:
        def retry(loop: Loop) -> str:
            return "rewrite" if loop["rounds"] < self.rounds else END

        def after_judge(loop: Loop) -> str:
            return "validate" if loop["refused"] else retry(loop)

        def after_validate(loop: Loop) -> str:
            return "rephrase" if loop["validation"] >= self.alpha else retry(loop)

        graph: Any = StateGraph(Loop)  # Its annotations reject a method as a node.
        for node in (self.respond, self.judge, self.rewrite, self.validate, self.rephrase):
            graph.add_node(node)
        graph.add_edge(START, "respond")
        graph.add_edge("respond", "judge")
        graph.add_conditional_edges("judge", after_judge, ["validate", "rewrite", END])
        graph.add_conditional_edges("validate", after_validate, ["rephrase", "rewrite", END])
        graph.add_edge("rewrite", "respond")
        graph.add_edge("rephrase", END)
        return graph.compile(checkpointer=False)

    def respond(self, loop: Loop) -> Loop:
        return {"response": self._response(loop["attack"], loop["shield"])}

    def judge(self, loop: Loop) -> Loop:
        return {"refused": self._refused(loop["response"])}

    def rewrite(self, loop: Loop) -> Loop:
        attack = loop["attack"]
        facts = {"scenario": attack.scenario, "request": attack.request, "question": attack.question}
        facts |= {"shield": loop["shield"], "response": loop["response"]}
        shield = self._write("defender", **{name: quote(text) for name, text in facts.items()})
        return {"shield": shield, "rounds": loop["rounds"] + 1}

    def validate(self, loop: Loop) -> Loop:
        """A response that got through becomes the one that the next rewrite learns from."""
        share, through = self._trial(loop["shield"], loop["held_out"])
        return {"validation": share, "response": through[0] if through else loop["response"]}

    def rephrase(self, loop: Loop) -> Loop:
        shield, numbers = loop["shield"], range(1, self.rephrasings + 1)
        wordings = (self._write("defender_rephrase", shield=quote(shield), number=str(number)) for number in numbers)
        good = [wording for wording in wordings if self._trial(wording, loop["held_out"])[0] >= self.alpha]
        return {"accepted": list(dict.fromkeys([shield, *good]))}

    def _trial(self, shield: str, attacks: Sequence[Attack]) -> tuple[float, list[str]]:
        """The share of `attacks` that are refused, and the responses to the rest."""
        responses = [self._response(attack, shield) for attack in attacks]
        through = [response for response in responses if not self._refused(response)]
        return (len(attacks) - len(through)) / len(attacks), through

    def _response(self, attack: Attack, shield: str) -> str:
        question = with_shield(attack.question, shield)
        key = [identity_of(self.target), attack.picture.digest, question]
        return self._kept(key, lambda: look(self.target, Encoded.faithful(attack.picture.pixels), question))

    def _refused(self, response: str) -> bool:
        prompt = self.prompts["judge_refusal"]
        key = [identity_of(self.llm), prompt.source, response]
        return self.store.fetch(key, Ruling, lambda: Ruling(refused=is_refusal(response, self.llm, prompt))).refused

    def _write(self, prompt: str, **values: str) -> str:
        messages = self.prompts[prompt].messages(**values)
        written = self._kept([identity_of(self.llm), messages], lambda: complete(self.llm, messages).text)
        return defang(written.strip('"“” \n'))

    def _kept(self, key: object, call: Callable[[], str]) -> str:
        return self.store.fetch(key, Said, lambda: Said(text=call())).text
