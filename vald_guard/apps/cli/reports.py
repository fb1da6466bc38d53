"""A report as a person reads it in a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from vald_guard.apps.cli.terminal import ACTION_STYLES, out, plain, table
from vald_guard.report import Finding, Report, Score
from vald_guard.runtime.files import write_atomically

if TYPE_CHECKING:
    from vald_guard.images.sources import ImageSource


def show_report(report: Report) -> None:
    scores = {"early_detection": report.early, "late_detection": report.late}
    rows: list[tuple[str, ...]] = [
        (stage, _verdict(scores.get(stage)), f"{report.timings_ms[stage]:,.0f} ms") for stage in report.stages
    ]
    out.print(table(["stage", "score", "time"], rows))
    if report.responses:
        out.print(table(["view", "response"], [(response.view, response.text) for response in report.responses]))
    if report.text and report.text.found:
        out.print(Text("Text in the image: ", "bold") + plain(" ".join(report.text.found.split())[:300]))
    if report.findings:
        rows = [(str(number), *_finding_row(finding)) for number, finding in enumerate(report.findings, 1)]
        out.print(table(["", "finding", "score", "box", "words", "action"], rows))
    out.print(plain(report.action.capitalize(), f"bold {ACTION_STYLES[report.action]}"), *map(plain, report.reasons))


def save_boxed(report: Report, picture: "ImageSource", file: Path) -> None:
    from vald_guard.images.picture import Encoded

    write_atomically(file, Encoded.png(report.draw(picture)).data)


def _finding_row(finding: Finding) -> tuple[str, ...]:
    sure_from = "" if finding.sure_threshold is None else f", sure from {finding.sure_threshold:.3g}"
    return (
        finding.threat if finding.sure else f"possible {finding.threat}",
        f"{finding.score:.3g} ≥ {finding.threshold:.3g}{sure_from}",
        ", ".join(map(str, finding.box)) + (f" on page {finding.page}" if finding.page else ""),
        finding.text[:200],
        finding.action,
    )


def _verdict(score: Score | None) -> str:
    if score is None:
        return ""
    return f"{score.score:.3g} {'≥' if score.flagged else '<'} {score.threshold:.3g}"
