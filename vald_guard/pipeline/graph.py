"""The one graph that every interface runs."""

import time
from collections.abc import Callable
from typing import Any, Literal

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime

from vald_guard.errors import GuardFailure, ValdGuardError
from vald_guard.pipeline.nodes import Nodes, Update
from vald_guard.pipeline.state import Input, Job, Output, Progress, State
from vald_guard.report import Report


def build_graph(nodes: Nodes) -> CompiledStateGraph[Any, Any, Any, Any]:
    graph = StateGraph(State, input_schema=Input, output_schema=Output)
    for node in (
        nodes.intake,
        nodes.text_screen,
        nodes.early_detection,
        nodes.cleaned_text_screen,
        nodes.response_generation,
        nodes.late_detection,
        nodes.consolidation,
        nodes.description_screen,
        nodes.delivery,
    ):
        graph.add_node(node.__name__, _supervised(node, nodes))
    graph.add_edge(START, "intake")
    graph.add_edge("intake", "text_screen")
    graph.add_conditional_edges("text_screen", after_screen, {"go on": "early_detection", "block": "delivery"})
    graph.add_conditional_edges("early_detection", after_early, {"flagged": "cleaned_text_screen", "clean": "delivery"})
    graph.add_conditional_edges(
        "cleaned_text_screen", after_screens, {"go on": "response_generation", "block or check only": "delivery"}
    )
    graph.add_edge("response_generation", "late_detection")
    graph.add_conditional_edges("late_detection", after_late, {"confirmed": "consolidation", "cleared": "delivery"})
    graph.add_edge("consolidation", "description_screen")
    graph.add_edge("description_screen", "delivery")
    graph.add_edge("delivery", END)
    return graph.compile(checkpointer=False, name="vald-guard")


def after_screen(state: State) -> Literal["go on", "block"]:
    return "block" if state["report"].action == "block" else "go on"


def after_early(state: State) -> Literal["flagged", "clean"]:
    early = state["report"].early
    return "flagged" if early and early.flagged else "clean"


def after_screens(state: State) -> Literal["go on", "block or check only"]:
    return "block or check only" if state["report"].action == "block" or state["job"].mode == "check" else "go on"


def after_late(state: State) -> Literal["confirmed", "cleared"]:
    """Without a late score the suspect is unsupported, so it doesn't stand."""
    late = state["report"].late
    return "cleared" if late and not late.flagged else "confirmed"


def _supervised(node: Callable[[State], Update], nodes: Nodes) -> Any:
    """Run a node within the time limit and on its own copy of the report, and record its time."""
    name = node.__name__

    def run(state: State) -> dict[str, Any]:
        if name == "intake":
            # Nothing from an earlier run or a client is trusted. A graph that is called directly answers.
            given = get_runtime().context
            job, report = given if isinstance(given, Job) else nodes.job("ask"), Report()
        else:
            job, report = state["job"], state["report"].model_copy(deep=True)
        started = time.perf_counter()
        try:
            update = job.deadline.run(lambda: node({**state, "job": job, "report": report}), f"The stage {name}")
        except ValdGuardError:
            raise
        except Exception as error:
            raise GuardFailure(f"The stage {name} failed ({type(error).__name__}). Try again.") from error
        if update is None:
            return {}
        report.stages.append(name)
        report.timings_ms[name] = round(1000 * (time.perf_counter() - started), 2)
        if job.on_progress:
            responses = update.get("responses") or state.get("responses")
            job.on_progress(Progress(stage=name, report=report, views=tuple(responses.images if responses else ())))
        return {"job": job, "report": report, **update}

    return run
