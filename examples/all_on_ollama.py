"""An agent whose model and consolidator both run on Ollama, so that no image leaves the machine.

python examples/all_on_ollama.py photo.png qwen3-vl gemma3
"""

import argparse
import base64
from pathlib import Path

from langchain.agents import create_agent
from langchain.messages import HumanMessage
from langchain_ollama import ChatOllama

from vald_guard import Guard, ValdGuardMiddleware

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image", type=Path)
parser.add_argument("vision_model")
parser.add_argument("consolidator")
given = parser.parse_args()

# An attacked image takes several answers, each of which is slow without a GPU.
guard = Guard(consolidator=f"ollama:{given.consolidator}", timeout=600)
model = ChatOllama(model=given.vision_model, temperature=0, num_predict=64, reasoning=False)
agent = create_agent(model, middleware=[ValdGuardMiddleware(guard)])

picture = {"type": "image", "base64": base64.b64encode(given.image.read_bytes()).decode(), "mime_type": "image/png"}
result = agent.invoke({"messages": [HumanMessage([picture, "Describe this image in one sentence."])]})
print(f"{result['vald_guard']['action']}: {result['messages'][-1].text}")
