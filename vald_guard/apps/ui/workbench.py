"""The workbench tab."""

from collections.abc import Sequence
from itertools import count

import gradio as gr

from vald_guard.apps.ui.markup import render
from vald_guard.errors import ValdGuardError
from vald_guard.guard import Guard
from vald_guard.lab.cases import RecordedCase
from vald_guard.lab.store import Store
from vald_guard.lab.workbench import Candidate, compare
from vald_guard.runtime.templates import Prompts

PROMPT = "consolidate"
FIRST_CASES = 8


def workbench_tab(guard: Guard, cases: Sequence[RecordedCase], store: Store) -> None:
    source = guard.prompts[PROMPT].source
    with gr.Row():
        with gr.Column(scale=2):
            editor = gr.Textbox(
                source,
                label=f"{PROMPT}.txt",
                info="Variables: {question}, {responses}, {support}. A line such as [user] starts a turn.",
                lines=18,
                max_lines=40,
                buttons=["copy"],
                elem_id="prompt",
            )
            how_many = gr.Number(min(FIRST_CASES, len(cases)), label=f"Cases, of {len(cases)}", precision=0, minimum=1)
            with gr.Row():
                run, reset = gr.Button("Run", variant="primary"), gr.Button("Reset")
        with gr.Column(scale=3):
            results = gr.HTML(render("comparison.html", results=None, error=None), elem_id="comparison", min_height=120)

    def run_both(edited: str, number: int | None, progress: gr.Progress = gr.Progress()) -> str:  # noqa: B008
        chosen, steps, prompts = cases[:number], count(1), Prompts(guard.settings.prompts)
        try:
            prompts.replace(PROMPT, edited, origin="The prompt")
            found = compare(
                [
                    Candidate(name="current", llm=guard.models.consolidator, prompts=guard.prompts),
                    Candidate(name="edited", llm=guard.models.consolidator, prompts=prompts),
                ],
                chosen,
                embed=guard.stages.embed,
                store=store,
                on_step=lambda: progress((next(steps), 2 * len(chosen)), "Consolidating"),
            )
        except ValdGuardError as error:
            return render("comparison.html", results=None, error=str(error))
        return render("comparison.html", results=found, cases=chosen, error=None)

    run.click(run_both, [editor, how_many], results, api_visibility="private")
    reset.click(lambda: source, None, editor, api_visibility="private")
