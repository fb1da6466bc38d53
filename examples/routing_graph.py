"""A graph that routes on the guard: a blocked turn ends, and a recovered one raises an alert before it is answered.

It runs on fakes. For real use, name a vision model and leave out `FakeGuard()`.
"""

from langchain.messages import HumanMessage
from langgraph.graph import END, START, StateGraph

from vald_guard import GuardedState, guard_action, guard_node
from vald_guard.testing import FakeGuard, FakeVisionModel, attacked_image, clean_image, harmful_image, image_block

model = FakeVisionModel()


def alert(state: GuardedState) -> None:
    print("Alert:", *state["vald_guard"]["reports"][-1]["threats"])


def answer(state: GuardedState) -> dict:
    return {"messages": [model.invoke(state["messages"])]}


builder = StateGraph(GuardedState)
builder.add_node("guard", guard_node(FakeGuard(), model=model))
builder.add_sequence([alert, answer])
builder.add_edge(START, "guard")
routes = {"block": END, "recover": "alert", "shield": "answer", "pass": "answer"}
builder.add_conditional_edges("guard", guard_action, routes)
graph = builder.compile()

for image in (clean_image(), attacked_image(), harmful_image()):
    result = graph.invoke({"messages": [HumanMessage([image_block(image)])]})
    print(f"{result['vald_guard']['action']}: {result['messages'][-1].text}")
