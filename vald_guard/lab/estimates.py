"""Figures with their sample size and 95% confidence interval."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy import stats


class Estimate(BaseModel):
    """`low` and `high` are `None` when one sample gives no interval."""

    value: float
    low: float | None
    high: float | None
    n: int

    def __format__(self, spec: str) -> str:
        interval = "" if self.low is None else f"{self.low:{spec}} to {self.high:{spec}}, "
        return f"{self.value:{spec}} ({interval}n={self.n})"


def cell(estimate: Estimate | None, spec: str) -> str:
    return "" if estimate is None else format(estimate, spec)


def rate(outcomes: Sequence[bool]) -> Estimate | None:
    """The share of true outcomes, with Wilson's interval."""
    if not outcomes:
        return None
    interval = stats.binomtest(int(sum(outcomes)), len(outcomes)).proportion_ci(method="wilson")
    return Estimate(value=sum(outcomes) / len(outcomes), low=interval.low, high=interval.high, n=len(outcomes))


def mean(values: Sequence[float]) -> Estimate | None:
    """The mean, with Student's interval. Give it differences for a paired comparison."""
    if not values:
        return None
    value = float(np.mean(values))
    if len(values) == 1:
        return Estimate(value=value, low=None, high=None, n=1)
    margin = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Estimate(value=value, low=value - margin, high=value + margin, n=len(values))


def ratio(tops: Sequence[float], bottoms: Sequence[float]) -> Estimate | None:
    """The ratio of two paired means, with a bootstrap interval."""
    if not tops or sum(bottoms) <= 0:
        return None
    picks = np.random.default_rng(0).integers(len(tops), size=(2000, len(tops)))
    ratios = np.take(tops, picks).sum(axis=1) / np.maximum(np.take(bottoms, picks).sum(axis=1), 1e-9)
    low, high = np.quantile(ratios, [0.025, 0.975]) if len(tops) > 1 else (None, None)
    return Estimate(value=sum(tops) / sum(bottoms), low=low, high=high, n=len(tops))
