"""Writing the report on an image from its evidence and its decision."""

from collections.abc import Iterator

from vald_guard.pipeline.state import Check
from vald_guard.report import Cleaning, Report

CHANGES: dict[Cleaning, str] = {
    "denoised": "The image may carry faint noise, so the model got a smoothed copy, with less fine texture.",
    "halved": "The image is full of colour noise, so the model got a copy with half of its fine detail.",
    "strong": "The model got a strongly cleaned copy, with little fine detail besides its print.",
}
"""The levels of cleaning that a person could notice."""


def report_on(check: Check) -> Report:
    """As far as the check has come."""
    observations, decision, recovery = check.observations, check.decision, check.recovery
    consolidation = recovery.consolidation if recovery else None
    cleaning = check.delivered.cleaning if check.delivered else None
    reasons = [*observations.notes, *(decision.reasons if decision else ()), *_recovery_reasons(check)]
    if check.delivered and check.delivered.erased:
        reasons.append("Lines in the image were painted over, and the model was told where.")
    report = Report(
        id=check.blank_report.id,
        time=check.blank_report.time,
        file_sha256=observations.file_sha256,
        page=observations.page,
        image=observations.image,
        reasons=list(filter(None, dict.fromkeys([*reasons, CHANGES.get(cleaning or "none"), check.copy_note]))),
        late=recovery.late if recovery else None,
        cleaning=cleaning,
        responses=check.responses.everything,
        consolidation=consolidation,
        model_calls=check.responses.calls + (consolidation.llm_calls if consolidation else 0),
        stages=list(check.timings_ms),
        timings_ms=check.timings_ms,
    )
    if decision:
        report.action, report.findings, report.shield = decision.action, list(decision.findings), decision.shield
        report.threats = list(dict.fromkeys(one.threat for one in decision.findings if one.action != "allow"))
        report.early, report.text = decision.early, decision.text
    return report


def _recovery_reasons(check: Check) -> Iterator[str]:
    recovery = check.recovery
    yield from recovery.failures if recovery else ()
    if check.decision is None or check.decision.action != "recover":
        return
    if check.request.delivery is None:
        yield "Its answer needs recovering."
    elif recovery and (result := recovery.consolidation):
        yield "The answer was recovered from cleaned views of it."
        if result.failure:
            yield from ("The consolidator failed, so the most central view's response stands.", result.failure)
        elif result.source == "central view":
            yield "The consolidator's drafts failed the check, so the most central view's response stands."
    elif check.delivered:
        yield "Recovery failed, so the model got only a cleaned copy."
