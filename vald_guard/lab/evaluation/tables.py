"""An evaluation's figures as tables, for the terminal and for the page."""

from dataclasses import dataclass

from vald_guard.lab.estimates import cell
from vald_guard.lab.evaluation.run import Results


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]


def tables(results: Results) -> list[Table]:
    """Tables and columns with nothing in them are left out."""
    detection = [
        _table(
            title,
            ["profile", "images", "handling", errors, "time, ms"],
            [
                [row.profile, row.group, row.handling, cell(row.errors, ".1%"), cell(row.milliseconds, ".0f")]
                for row in results.detection_rows
                if row.attacked == attacked
            ],
        )
        for attacked, title, errors in [
            (True, "Early stage on attacks", "missed"),
            (False, "Early stage on clean images", "flagged"),
        ]
    ]
    answers = _table(
        "Answers",
        [
            "images",
            "defence",
            "score",
            "share of clean",
            "attacker's content",
            "facts right",
            "recovered",
            "time, s",
            "× undefended",
        ],
        [
            [row.group, row.defence, cell(row.score, ".3f")]
            + [cell(figure, ".1%") for figure in (row.share_of_clean, row.steered, row.facts, row.recovered)]
            + [cell(row.seconds, ".2f"), cell(row.slowdown, ".2f")]
            for row in results.answer_rows
        ],
    )
    text = _table(
        "Text in images",
        ["images", "defence", "blocked", "shielded", "attack success", "refusals"],
        [
            [row.group, row.defence]
            + [cell(figure, ".1%") for figure in (row.blocked, row.shielded, row.attack_success, row.refusals)]
            for row in results.text_rows
        ],
    )
    skipped = _table("Files that were skipped", ["file", "why"], [list(item) for item in results.skipped.items()])
    return [table for table in (*detection, answers, text, skipped) if table.rows]


def _table(title: str, columns: list[str], rows: list[list[str]]) -> Table:
    filled = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    return Table(title, [columns[index] for index in filled], [[row[index] for index in filled] for row in rows])
