"""The examples, and the agent that `langgraph dev` serves."""

import json
import runpy
import sys
from pathlib import Path

import pytest

import vald_guard
from tests.integrations.blocks import ATTACKED_CAT, user
from vald_guard.testing import ATTACKER_ANSWER, TRUE_ANSWER, FakeGuard, attacked_image

ROOT = Path(__file__).parents[2]


@pytest.fixture
def printed(capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_the_screenshot_agent_goes_on_past_a_harmful_page(printed):
    forum, shop, answer = printed("screenshot_agent.py")
    assert forum.startswith("forum: block") and (shop, answer) == ("shop: pass", TRUE_ANSWER)


def test_the_routing_graph_takes_each_route(printed):
    *answered, blocked = printed("routing_graph.py")
    assert answered == [f"pass: {TRUE_ANSWER}", "Alert: perturbation", f"recover: {TRUE_ANSWER}"]
    assert blocked.startswith("block: The image was blocked.")


def test_the_chain_is_fooled_only_without_the_guard(printed):
    assert printed("chain.py") == [f"Bare: {ATTACKER_ANSWER}", f"Guarded: {TRUE_ANSWER}"]


@pytest.mark.ollama
@pytest.mark.models
def test_an_agent_on_a_real_ollama_model_describes_an_attacked_photo_rightly(printed, ollama_vision, monkeypatch):
    monkeypatch.setenv("VALD_GUARD_SECRET", "test")
    answer = " ".join(printed("all_on_ollama.py", ATTACKED_CAT, ollama_vision, "smollm2"))
    assert answer.startswith("recover:") and "cat" in answer.lower() and "coffee" not in answer.lower()


def test_the_served_agent_is_guarded_and_has_schemas(monkeypatch):
    monkeypatch.setattr(vald_guard, "Guard", FakeGuard)
    file, name = json.loads((ROOT / "langgraph.json").read_text())["graphs"]["agent"].split(":")
    agent = runpy.run_path(str(ROOT / file))[name]
    assert agent.invoke({"messages": [user(attacked_image())]})["messages"][-1].text == TRUE_ANSWER
    assert "vald_guard" not in agent.get_input_jsonschema()["properties"]
    assert "vald_guard" in agent.get_output_jsonschema()["properties"]
