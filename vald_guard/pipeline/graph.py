"""The one graph that every image goes through."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args, get_type_hints

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime

from vald_guard.errors import GuardFailure, UsageError, ValdGuardError
from vald_guard.images.picture import LazyPicture
from vald_guard.pipeline.nodes import Nodes
from vald_guard.pipeline.reporting import report_on
from vald_guard.pipeline.request import Progress, Request
from vald_guard.pipeline.state import Check, Input, Output, State


def after_text(check: Check) -> Literal["delivery", "early_detection"]:
    return "delivery" if check.decision and check.decision.action == "block" else "early_detection"


def after_decision(check: Check) -> Literal["response_generation", "delivery"]:
    needs_views = check.decided.action == "recover" and check.recovery is None
    return "response_generation" if needs_views and check.request.delivery else "delivery"


def after_late(check: Check) -> Literal["consolidation", "delivery"]:
    return "consolidation" if check.decided.action == "recover" else "delivery"


ROUTES: dict[str, str | Callable[[Check], str]] = {
    "intake": "text_screen",
    "text_screen": after_text,
    "early_detection": "cleaned_text_screen",
    "cleaned_text_screen": "decision",
    "decision": after_decision,
    "response_generation": "late_detection",
    "late_detection": after_late,
    "consolidation": "description_screen",
    "description_screen": "delivery",
    "delivery": END,
}
"""Each node, and what follows it."""


def build_graph(
    nodes: Nodes, start: Callable[[Any, str], tuple[LazyPicture, Request]]
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """`start` makes the request for a graph that is called directly, from its image and its question."""

    def intake(state: State) -> dict[str, Any]:
        # Nothing from an earlier run or a client is trusted.
        request = get_runtime().context
        if not isinstance(request, Request):
            return _reported(_intake(nodes, *start(state.get("image"), state.get("question") or "")), {"answer": None})
        return _reported(_intake(nodes, state["image"], request), {"answer": None})

    def later(name: str) -> Any:
        return lambda state: _reported(state["check"], _step(nodes, name, state["check"]))

    def branch(route: Callable[[Check], str]) -> Any:
        return lambda state: route(state["check"])

    graph = StateGraph(State, input_schema=Input, output_schema=Output)
    graph.add_edge(START, "intake")
    for name, route in ROUTES.items():
        graph.add_node(name, intake if name == "intake" else later(name))
        if isinstance(route, str):
            graph.add_edge(name, route)
        else:
            graph.add_conditional_edges(name, branch(route), list(get_args(get_type_hints(route)["return"])))
    return graph.compile(checkpointer=False, name="vald-guard")


def walk(nodes: Nodes, picture: LazyPicture, request: Request) -> dict[str, Any]:
    """The same nodes and routes in a plain loop, for an image whose observations are known.

    LangGraph's scheduler takes milliseconds, which a long conversation would pay for each image at each turn.
    """
    check, name, result = _intake(nodes, picture, request), "intake", dict[str, Any]()
    while (name := route if isinstance(route := ROUTES[name], str) else route(check)) != END:
        result = _step(nodes, name, check)
    return _reported(check, result)


def _intake(nodes: Nodes, picture: LazyPicture, request: Request) -> Check:
    if not isinstance(request.words, str):
        raise UsageError(f"The question is a {type(request.words).__name__}. Pass it as text.")
    started = time.perf_counter()
    check: Check = _failing_closed("intake", partial(nodes.intake, picture, request))
    _record("intake", check, started)
    return check


def _step(nodes: Nodes, name: str, check: Check) -> dict[str, Any]:
    """Run a node. Only the delivery has a result: the others add to the check."""
    check.stage, started, delivery = name, time.perf_counter(), check.request.delivery
    if name == "delivery":
        result = _failing_closed(name, partial(delivery.deliver, check)) if delivery else None
    else:
        result = _failing_closed(name, partial(getattr(nodes, name), check))
    if result:
        _record(name, check, started)
    return result if isinstance(result, dict) else {}


def _failing_closed(name: str, work: Callable[[], Any]) -> Any:
    try:
        return work()
    except ValdGuardError:
        raise
    except Exception as error:
        raise GuardFailure(f"The stage {name} failed ({type(error).__name__}). Try again.") from error


def _record(name: str, check: Check, started: float) -> None:
    check.timings_ms[name] = round(1000 * (time.perf_counter() - started), 2)
    if tell := check.request.on_progress:
        tell(Progress(stage=name, report=report_on(check), views=tuple(check.responses.images)))


def _reported(check: Check, result: dict[str, Any]) -> dict[str, Any]:
    report = report_on(check)
    if "protected" in result:
        result = {"protected": replace(result["protected"], report=report)}
    return {"check": check, "report": report, **result}
