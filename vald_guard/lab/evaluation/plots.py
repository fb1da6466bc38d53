"""An evaluation's plots."""

import io
from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score, roc_curve

from vald_guard.images.picture import Encoded
from vald_guard.lab.estimates import mean
from vald_guard.lab.evaluation.answers import Marked
from vald_guard.lab.evaluation.detection import Detection
from vald_guard.lab.evaluation.run import Results


def plots(results: Results) -> dict[str, Encoded]:
    """Each plot that the results have data for, by title."""
    drawn = {}
    for profile in dict.fromkeys(found.profile for found in results.detections):
        detections = [found for found in results.detections if found.profile == profile]
        if len({found.attacked for found in detections}) == 2:
            drawn[f"ROC of the early stage ({profile})"] = _roc(detections)
        drawn[f"Early scores ({profile})"] = _distributions(detections)
    scored = [answer for answer in results.answers if answer.score is not None]
    for attacked in dict.fromkeys(answer.attacked for answer in scored):
        title = f"Quality against time ({'attacked' if attacked else 'clean'} images)"
        drawn[title] = _quality_against_time([answer for answer in scored if answer.attacked == attacked])
    return {title: _png(axes) for title, axes in drawn.items()}


def _axes(x: str, y: str) -> Axes:
    return Figure(figsize=(6, 4.2), layout="constrained").add_subplot(xlabel=x, ylabel=y)


def _png(axes: Axes) -> Encoded:
    # A folder's name is text, not a formula.
    for text in axes.legend(fontsize=8).get_texts():
        text.set_parse_math(False)
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="png", dpi=110)  # type: ignore[union-attr]
    return Encoded(buffer.getvalue(), "image/png")


def _roc(detections: Sequence[Detection]) -> Axes:
    axes = _axes("clean images flagged", "attacks flagged")
    axes.set_xscale("symlog", linthresh=0.01)
    for family in sorted({found.group for found in detections if found.attacked}):
        members = [found for found in detections if not found.attacked or found.group == family]
        truth, scores = [found.attacked for found in members], [found.early.score for found in members]
        axes.plot(*roc_curve(truth, scores)[:2], label=f"{family} (AUC {roc_auc_score(truth, scores):.3f})")
    return axes


def _distributions(detections: Sequence[Detection]) -> Axes:
    axes = _axes("early score", "density")
    for attacked, label in [(False, "clean"), (True, "attacked")]:
        if scores := [found.early.score for found in detections if found.attacked == attacked]:
            axes.hist(scores, bins=30, density=True, alpha=0.6, label=f"{label} (n={len(scores)})")
    axes.axvline(detections[0].early.threshold, color="black", linestyle="--", label="threshold")
    return axes


def _quality_against_time(answers: Sequence[Marked]) -> Axes:
    axes = _axes("seconds per answer", "Sentence-BERT score, with its 95% interval")
    by_defence = defaultdict(list)
    for answer in answers:
        by_defence[answer.defence].append(answer)
    for name, members in by_defence.items():
        score, seconds = mean([a.score or 0 for a in members]), mean([a.seconds for a in members])
        if score and seconds:
            margin = score.high and score.high - score.value
            axes.errorbar(seconds.value, score.value, margin, fmt="o", capsize=3, label=f"{name} (n={score.n})")
    axes.set_xlim(left=0)
    return axes
