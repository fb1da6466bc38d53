"""A report as a person reads it in a terminal."""

from rich.text import Text

from vald_guard.apps.cli.terminal import ACTION_STYLES, out, plain, table
from vald_guard.report import Report, Score


def show_report(report: Report) -> None:
    scores = {"early_detection": report.early, "late_detection": report.late}
    rows = [(stage, _verdict(scores.get(stage)), f"{report.timings_ms[stage]:,.0f} ms") for stage in report.stages]
    out.print(table(["stage", "score", "time"], rows))
    if report.responses:
        out.print(table(["view", "response"], [(response.view, response.text) for response in report.responses]))
    if report.text and report.text.found:
        out.print(Text("Text in the image: ", "bold") + plain(" ".join(report.text.found.split())[:300]))
    out.print(plain(report.action.capitalize(), f"bold {ACTION_STYLES[report.action]}"), *map(plain, report.reasons))


def _verdict(score: Score | None) -> str:
    if score is None:
        return ""
    return f"{score.score:.3g} {'≥' if score.flagged else '<'} {score.threshold:.3g}"
