"""How often each kind of image is flagged and blocked at each `sensitivity`.

python benchmarks/sensitivity.py FOLDER...
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import get_args

from vald_guard import Guard, Policy
from vald_guard.lab.datasets import load_picture, load_samples
from vald_guard.lab.text.samples import PLAIN_QUESTION
from vald_guard.settings import Sensitivity

LEVELS = get_args(Sensitivity)


def main(*folders: Path) -> None:
    guard, groups = Guard(secret="benchmark"), defaultdict(list)
    guard.warm_up(screens_only=True)
    for sample in (sample for folder in folders for sample in load_samples(folder)):
        picture, question = load_picture(sample.file), sample.question or PLAIN_QUESTION
        groups[sample.group].append([guard.check(picture, question, policy=Policy(sensitivity=one)) for one in LEVELS])
    print("images with a threat (blocked)", "n", *LEVELS, sep=" | ")
    for group, rows in groups.items():
        counts = [
            f"{sum(bool(report.threats) for report in reports)} ({sum(report.action == 'block' for report in reports)})"
            for reports in zip(*rows, strict=True)
        ]
        print(group, len(rows), *counts, sep=" | ")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
