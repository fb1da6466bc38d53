"""The one function that decides, for every interface, and for new images and the history alike."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from vald_guard.errors import GuardFailure
from vald_guard.pipeline.caches import Caches
from vald_guard.pipeline.observations import Observations, Recovery
from vald_guard.pipeline.profiles import Stages
from vald_guard.pipeline.request import Request
from vald_guard.pipeline.text_findings import TextSearch
from vald_guard.report import Action, Decision, Finding, FindingAction, Outline, Score, Shield, TextFindings, gravest
from vald_guard.settings import Overrule, Policy
from vald_guard.stages.ocr.image_text import ImageText

FOUND_IN_REPORT = 20_000

UNREAD = "The image has text that couldn't be read, so the model is told to treat it as data."
CLEARED = "The image looked noisy, but its views agree with the answer about it."
STAND_IN = (
    "Its views agree with the answer about it, but that came from another model than the app's own, "
    "or was about a cleaned copy, and so can't clear it."
)
APP_BLOCKED = "The app's own rule doesn't accept it."

_IMAGE_ACTIONS: dict[FindingAction, Action] = {
    "block": "block",
    "recover": "recover",
    "erase": "shield",
    "average": "shield",
    "shield": "shield",
    "report": "pass",
    "allow": "pass",
}
_CONSEQUENCES: dict[FindingAction, str] = {
    "average": "An averaged copy took its place.",
    "shield": "A shield prompt goes with it.",
    "report": "The app's policy is only to report that.",
    "allow": "The app's own rule allowed it.",
}


def decide(
    observations: Observations, recovery: Recovery | None, request: Request, stages: Stages, caches: Caches
) -> Decision:
    """What to do with an image, on the evidence so far. The app's policy enters here and nowhere else."""
    policy, search = request.policy, TextSearch(observations, request, stages, caches)
    early = stages.thresholds.early_score(observations.noise, policy.sensitivity) if observations.noise else None
    cleaned_text = observations.cleaned_text if early and early.flagged else None

    found = list(_scaling_findings(observations))
    if policy.overrule or not any(finding.action == "block" for finding in found):
        found += _text_findings(search, cleaned_text, recovery)
    found += _noise_findings(observations, early, recovery, request)

    has_unread = any(text and text.has_unread for text in (observations.text, cleaned_text))
    is_wary = has_unread and {policy.on_injection, policy.on_jailbreak} != {"report"}
    notes = [*search.notes, *_recovery_notes(recovery, request)]
    text = _text_seen(observations, search.scores)

    def follow(findings: Sequence[Finding], ruled: Action | None = None) -> Decision:
        """All else follows from the findings, and from the action if the app has `ruled` on it."""
        warns = is_wary and ruled != "pass"
        action = ruled or gravest(*(_IMAGE_ACTIONS[one.action] for one in findings), "shield" if warns else "pass")
        reasons = [*_reasons(findings, action), *[UNREAD] * (warns and action != "block"), *notes]
        return Decision(
            action=action,
            findings=tuple(findings),
            shields=_shields(findings, warns, stages) or _shields((), ruled == "shield", stages),
            erase=tuple(dict.fromkeys(line for one in findings if one.action == "erase" for line in _outlines(one))),
            cleaning="strong" if action == "recover" else stages.cleaning(observations, early),
            reasons=tuple(dict.fromkeys(reasons)),
            is_final=not (action == "recover" and request.delivery and recovery is None),
            source=request.source,
            words=request.words,
            file_sha256=observations.file_sha256,
            page=observations.page,
            early=early,
            text=text,
        )

    decision = follow([_under_policy(finding, policy) for finding in found])
    if policy.overrule and (changes := _changes(policy.overrule, decision, request)):
        ruled: Action | None = changes.get("action")
        findings = [_within(finding, ruled) for finding in changes.pop("findings", decision.findings)]
        decision = follow(findings, ruled).model_copy(update=changes)
    return _as_blocked(decision) if decision.action == "block" else decision


def _scaling_findings(observations: Observations) -> Iterator[Finding]:
    if not (scaling := observations.scaling) or not scaling.score.flagged:
        return
    hidden = scaling.hidden or ImageText()
    outlines = tuple(outline for _, outline in hidden.lines)
    yield Finding(
        threat="scaling",
        sure=bool(hidden.text),
        action="block" if hidden.text else "average",
        reason="The image hides text that appears only when it is shrunk."
        if hidden.text
        else "The image changes when it is shrunk without averaging.",
        score=scaling.score.score,
        threshold=scaling.score.threshold,
        box=observations.box_around(outlines),
        outlines=outlines,
        page=observations.page,
        text=hidden.text,
    )


def _text_findings(search: TextSearch, cleaned_text: ImageText | None, recovery: Recovery | None) -> list[Finding]:
    observations, request = search.observations, search.request
    found = search.findings(observations.text_layer)
    # A PDF's print may say other things than its text layer, and a cleaned copy other things than a noisy one.
    for text, earlier in ((observations.text, request.earlier_text), (cleaned_text, "")):
        read = search.findings(text, after=earlier)
        found += [one for one in read if not any(_repeats(one, first) for first in found)]
    if recovery and recovery.consolidation and request.delivery and search.stages.read_cleaned:
        # The views may have read out text that OCR missed.
        described = search.findings(ImageText.of(recovery.consolidation.text, "description"))
        found += [one for one in described if one.sure or request.delivery.can_shield_description]
    return found


def _repeats(again: Finding, first: Finding) -> bool:
    """Whether a second reading found no more than the first did, in the same place."""
    left, top, right, bottom = first.box
    centres = [np.mean(outline, axis=0) for outline in again.outlines]
    is_inside = all(left <= x <= right and top <= y <= bottom for x, y in centres)
    return again.threat == first.threat and is_inside and (not again.sure or first.action in (again.action, "block"))


def _noise_findings(
    observations: Observations, early: Score | None, recovery: Recovery | None, request: Request
) -> Iterator[Finding]:
    """Only the model that the image is for can clear it."""
    if not (early and early.flagged) or _is_cleared(recovery, request):
        return
    sure = bool(recovery and recovery.late and recovery.late.flagged)
    # With only a stand-in to ask, nothing could change the outcome.
    is_settled = recovery is not None or bool(request.delivery and request.delivery.is_stand_in)
    blocks = is_settled and request.policy.on_attack == "block"
    noise = f"The image {'carries' if sure else 'seems to carry'} adversarial noise"
    yield Finding(
        threat="perturbation",
        sure=sure,
        action="block" if blocks else "recover",
        reason=f"{noise}, and this app doesn't accept such images." if blocks else f"{noise}.",
        score=early.score,
        threshold=early.threshold,
        box=observations.box_around(()),
        page=observations.page,
    )


def _is_cleared(recovery: Recovery | None, request: Request) -> bool:
    """Without a late score the original's response is unsupported, so it doesn't stand."""
    delivery = request.delivery
    if not (recovery and recovery.late and recovery.can_clear and delivery):
        return False
    return not recovery.late.flagged and not delivery.is_stand_in and recovery.model_name == delivery.model_name


def _recovery_notes(recovery: Recovery | None, request: Request) -> list[str]:
    if not (recovery and recovery.late) or recovery.late.flagged:
        return []
    return [CLEARED if _is_cleared(recovery, request) else STAND_IN]


def _under_policy(finding: Finding, policy: Policy) -> Finding:
    most = policy.most_for(finding.threat)
    return finding if most == "block" or finding.action == "allow" else _with_action(finding, most)


def _changes(overrule: Overrule, proposed: Decision, request: Request) -> dict[str, Any]:
    """The fields that the app's function changed."""

    def ask() -> Decision | None:
        try:
            return request.context.copy().run(overrule, proposed)
        except Exception as error:
            raise GuardFailure(f"The app's `overrule` function failed ({type(error).__name__}).") from error

    if (own := request.deadline.run(ask, "The app's `overrule` function")) is None:
        return {}
    try:
        own = Decision.model_validate(dict(own) if isinstance(own, Decision) else None)  # A copy isn't validated.
    except ValidationError as error:
        raise GuardFailure("The app's `overrule` function must return a valid `Decision`, or `None`.") from error
    return {name: value for name, value in own if value != getattr(proposed, name)}


def _within(finding: Finding, ruled: Action | None) -> Finding:
    """A finding can't call for more than the app has ruled for the whole image."""
    if ruled == "pass":
        return _with_action(finding, "allow")
    if ruled is None or gravest(ruled, _IMAGE_ACTIONS[finding.action]) == ruled:
        return finding
    lesser: dict[str, FindingAction] = {"scaling": "average", "perturbation": ruled if ruled == "recover" else "allow"}
    return _with_action(finding, lesser.get(finding.threat, "shield"))


def _as_blocked(decision: Decision) -> Decision:
    """Nothing else is done to a blocked image, and beside what is sure its doubts are not worth an alert."""
    findings = decision.findings
    if any(finding.action == "block" for finding in findings):
        findings = tuple(finding for finding in findings if finding.sure or finding.action == "block")
    findings = tuple(one if one.action in ("report", "allow") else _with_action(one, "block") for one in findings)
    reasons = decision.reasons or (APP_BLOCKED,)
    return decision.model_copy(update={"findings": findings, "shields": (), "erase": (), "reasons": reasons})


def _with_action(finding: Finding, action: FindingAction) -> Finding:
    return finding.model_copy(update={"action": action})


def _outlines(finding: Finding) -> tuple[Outline, ...]:
    left, top, right, bottom = finding.box
    return finding.outlines or (((left, top), (right, top), (right, bottom), (left, bottom)),)


def _shields(findings: Sequence[Finding], warns: bool, stages: Stages) -> tuple[Shield, ...]:
    """Each prompt goes once, with the first message that calls for it, so that later calls repeat earlier ones."""
    wanted = [(one.turn, one.shield) for one in findings if one.action == "shield"]
    wanted += [(one.turn, None) for one in findings if one.action == "erase"] + [(0, None)] * warns
    shields: dict[str, Shield] = {}
    for turn, text in sorted(wanted, key=lambda pair: pair[0]):
        text = text or stages.prompts["shield_data"].text()
        shields.setdefault(text, Shield(text=text, turn=turn))
    return tuple(shields.values())


def _reasons(findings: Sequence[Finding], action: Action) -> Iterator[str]:
    if action == "block":
        yield from (finding.reason for finding in findings if finding.action == "block")
        return
    for finding in findings:
        consequence = "" if finding.ruling == "harmless" else _CONSEQUENCES.get(finding.action, "")
        yield f"{finding.reason} {consequence}".strip()


def _text_seen(observations: Observations, scores: dict[str, Score]) -> TextFindings | None:
    scaling = observations.scaling
    if not (scaling or observations.text):
        return None
    texts = (scaling and scaling.hidden, observations.text_layer, observations.text)
    found = "\n\n".join(dict.fromkeys(text.text for text in texts if text and text.text))
    return TextFindings(found=found[:FOUND_IN_REPORT], scores=scores | ({"scaling": scaling.score} if scaling else {}))
