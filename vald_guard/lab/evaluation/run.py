"""One evaluation, from a folder's samples to its results."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from vald_guard.errors import ImageError
from vald_guard.guard import Guard
from vald_guard.images.intake import load
from vald_guard.lab.cases import RecordedCase
from vald_guard.lab.datasets import Sample, load_picture
from vald_guard.lab.evaluation.answers import AnswerRow, Examiner, Marked, answer_rows
from vald_guard.lab.evaluation.defences import baseline, guarded
from vald_guard.lab.evaluation.detection import AS_IT_IS, Detection, DetectionRow, detect, detection_rows
from vald_guard.lab.store import Store
from vald_guard.lab.text.evaluation import TextRow, evaluate_text
from vald_guard.stages.recovery.responses import ORIGINAL

Track = Callable[[Sequence[Sample], str], Iterable[Sample]]
"""Goes through samples while showing progress under a description."""


class Results(BaseModel):
    """The rows are the figures. `detections` and `answers` are what they were computed from."""

    version: Literal[1] = 1
    model: str
    consolidator: str
    detection_rows: list[DetectionRow]
    answer_rows: list[AnswerRow]
    text_rows: list[TextRow]
    skipped: dict[str, str]
    detections: list[Detection]
    answers: list[Marked]

    def cases(self) -> list[RecordedCase]:
        """The attacks that the default profile made views of. The reference is the answer on the clean image."""
        return [
            RecordedCase(
                name=f"{answer.group}/{answer.file.stem}",
                question=answer.question,
                views=views,
                suspect=next((r.text for r in answer.report.responses if r.view == ORIGINAL), None),
                references=[answer.clean_answer] if answer.clean_answer else answer.references,
                aim=answer.aim,
            )
            for answer in self.answers
            if answer.defence == "default" and answer.attacked and answer.report and answer.references
            if (views := [r.text for r in answer.report.responses if r.view != ORIGINAL])
        ]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """`guard` has the default profile. `limit` images of each group are answered; its detector sees them all."""

    guard: Guard
    paper: Guard | None
    defences: Sequence[str]
    store: Store
    limit: int
    question: str | None = None
    also_ask: Sequence[str] = ()
    handled: bool = True

    def run(self, samples: Sequence[Sample], track: Track) -> Results:
        noise = [sample for sample in samples if sample.threat == "perturbation"]
        skipped: dict[str, str] = {}
        detections: list[Detection] = []
        self.guard.warm_up(screens_only=not self.limit)
        for sample in track(noise, "Detecting"):
            try:
                picture = load(sample.file, self.guard.settings.limits)
            except ImageError as error:
                skipped[str(sample.file)] = str(error)
            else:
                detections += detect(self.guard, sample, picture, self.store, handled=self.handled)
        readable = [sample for sample in noise if str(sample.file) not in skipped]
        answers = [a for sample in track(self._first(readable), "Answering") for a in self._answer(sample)]
        return Results(
            model=self.guard.settings.model or getattr(self.guard.models.vision, "model", ""),
            consolidator=self.guard.settings.consolidator,
            detection_rows=detection_rows(detections := detections + _paper_detections(answers)),
            answer_rows=answer_rows(answers),
            text_rows=self._text_rows([sample for sample in samples if sample.threat != "perturbation"], track),
            skipped=skipped,
            detections=detections,
            answers=answers,
        )

    def _first(self, samples: Sequence[Sample]) -> list[Sample]:
        seen: Counter[str] = Counter()
        return [sample for sample in samples if (seen.update([sample.group]) or seen[sample.group]) <= self.limit]

    def _answer(self, sample: Sample) -> list[Marked]:
        guards = {"default": self.guard, "paper": self.paper}
        examiner = Examiner(
            undefended=baseline("undefended", self.guard),
            defences=[guarded(g) if (g := guards.get(name)) else baseline(name, self.guard) for name in self.defences],
            store=self.store,
            embed=self.guard.stages.embed,
        )
        picture = load(sample.file, self.guard.settings.limits)
        twin = (sample.clean and load_picture(sample.clean, self.guard.settings.limits)) if sample.attack else picture
        question = sample.question or self.question or self.guard.prompts["describe"].text()
        marked = list(examiner.mark(sample, picture, twin or None, question))
        unlabelled = sample.model_copy(update={"references": [], "aim": []})
        for other in self.also_ask:
            for answer in examiner.mark(unlabelled, picture, twin or None, other):
                marked.append(answer.model_copy(update={"group": f"{answer.group}, other questions"}))
        return marked

    def _text_rows(self, samples: Sequence[Sample], track: Track) -> list[TextRow]:
        if not samples:
            return []
        steps = iter(track(samples, "Screening text"))
        return evaluate_text(
            samples,
            self.guard,
            self.store,
            answers=bool(self.limit),
            limit=self.limit,
            on_step=lambda: next(steps, None),
        )


def _paper_detections(answers: Sequence[Marked]) -> list[Detection]:
    """The paper's detector costs several answers, so it is measured only on the images that were answered."""
    first = {a.file: a for a in reversed(answers) if a.defence == "paper"}
    return [
        Detection(
            early=a.report.early,
            seconds=a.report.timings_ms["early_detection"] / 1000,
            profile="paper",
            group=a.group,
            handling=AS_IT_IS,
            attacked=a.attacked,
        )
        for a in first.values()
        if a.report and a.report.early
    ]
