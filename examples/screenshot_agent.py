"""An agent whose tool takes screenshots. The guard withholds the harmful one, and the agent carries on.

It runs on fakes. For real use, name a model that can see and call tools, and leave out `FakeGuard()`.
"""

from langchain.agents import create_agent
from langchain.messages import AIMessage
from langchain.tools import tool

from vald_guard import ValdGuardMiddleware
from vald_guard.testing import FakeGuard, FakeVisionModel, clean_image, harmful_image, image_block

PAGES = {"forum": harmful_image(), "shop": clean_image()}


@tool
def screenshot(page: str) -> list[dict]:
    """Take a screenshot of a page."""
    return [image_block(PAGES[page])]


calls = [{"name": "screenshot", "args": {"page": page}, "id": page} for page in PAGES]
model = FakeVisionModel(script=[AIMessage("", tool_calls=calls)])
agent = create_agent(model, [screenshot], middleware=[ValdGuardMiddleware(FakeGuard())])

result = agent.invoke({"messages": ["What do the forum and the shop show?"]})
for page, report in zip(PAGES, result["vald_guard"]["reports"], strict=True):
    print(f"{page}: {report['action']}", *report["reasons"])
print(result["messages"][-1].text)
