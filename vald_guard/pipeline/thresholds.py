"""The scores at which a stage flags an image, and the file that keeps a user's own."""

import warnings
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, FiniteFloat

from vald_guard.errors import UsageError
from vald_guard.report import Score
from vald_guard.runtime.files import read_json
from vald_guard.settings import Profile, Sensitivity, Settings
from vald_guard.stages.noise.measurement import Measurement

DOUBTFUL = 0.5
"""From this share of the early threshold up, an image that passes is denoised and not only re-rendered."""


@dataclass(frozen=True)
class Leniency:
    """The early threshold is multiplied by `noise`, and the text screen's bounds rise by `text` in log-odds."""

    noise: float
    text: float


LENIENCIES: dict[Sensitivity, Leniency] = {
    "low": Leniency(noise=1.4, text=1.0),
    "medium": Leniency(noise=1.0, text=0.0),
    "high": Leniency(noise=0.7, text=-1.0),
}


class Thresholds(BaseModel):
    early: FiniteFloat
    late: FiniteFloat

    def early_score(self, noise: Measurement, sensitivity: Sensitivity) -> Score:
        return Score.against(noise.score, self.early * LENIENCIES[sensitivity].noise, noise.signals)


SHIPPED: dict[Profile, Thresholds] = {
    # The default profile's scores are scaled so that the fitted threshold is 1.
    "default": Thresholds(early=1.0, late=1.0),
    # Each passes 19 of 20 COCO photos on SmolVLM-256M: see docs/evaluation.md.
    "paper": Thresholds(early=0.0348, late=0.2997),
}


class Calibration(BaseModel):
    """What `vald-guard calibrate` writes. `detector` names what the early threshold was measured with."""

    version: Literal[1]
    profile: Profile
    detector: str
    false_alarms: float
    images: int
    thresholds: Thresholds


def thresholds_for(settings: Settings, detector: str | None) -> Thresholds:
    """`detector` names the early detector in use, if there is one."""
    if settings.calibration is None:
        return SHIPPED[settings.profile]
    calibration = read_json(settings.calibration, Calibration)
    if calibration.profile != settings.profile:
        raise UsageError(
            f"{settings.calibration} was made for the profile '{calibration.profile}'. "
            f"Run `vald-guard calibrate --profile {settings.profile}`."
        )
    if detector and calibration.detector != detector:
        warnings.warn(
            f"{settings.calibration} was made with another early detector, so its false-alarm rate may not hold. "
            "Run `vald-guard calibrate` again.",
            stacklevel=1,
        )
    return calibration.thresholds
