"""What the middleware costs on turn 50 of a conversation with a photo in each turn, against turn 1.

    python benchmarks/conversation.py PHOTOS

Each round times one photo as turn 1 and as turn 50, in two copies that no cache has seen. The model answers at once.
"""

import json
import sys
import time
from itertools import count
from pathlib import Path
from statistics import median

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import convert_to_messages

from vald_guard import Guard, ValdGuardMiddleware
from vald_guard.images.picture import Encoded
from vald_guard.lab.bench.workloads import from_file
from vald_guard.testing import FakeVisionModel, image_block

TURNS = 50
ROUNDS = 40
ANSWER = {"role": "assistant", "content": "I see it."}

numbers = count(1)


def question(photo: Encoded) -> dict:
    words = {"type": "text", "text": f"What is happening in photo number {next(numbers)}?"}
    return {"role": "user", "content": [words, image_block(photo.data, photo.mime_type)]}


def main(folder: Path) -> None:
    guard, model = Guard(consolidator=FakeVisionModel()), FakeVisionModel()
    guard.warm_up(screens_only=True)
    middleware = ValdGuardMiddleware(guard)

    def cost(messages: list[dict]) -> float:
        # New objects every turn, as a checkpointer or a server gives them.
        request = ModelRequest(model=model, messages=convert_to_messages(json.loads(json.dumps(messages))))
        started = time.perf_counter()
        middleware.wrap_model_call(request, lambda _: ModelResponse([]))
        return 1000 * (time.perf_counter() - started)

    paths = sorted(folder.glob("*.jpg"))[: TURNS - 1 + ROUNDS]
    if len(paths) < TURNS:
        sys.exit(f"{folder} needs at least {TURNS} .jpg photos.")
    photos = [from_file(path, guard.settings.limits).files() for path in paths]
    history: list[dict] = []
    for photo in photos[: TURNS - 1]:
        cost(history := [*history, question(next(photo))])
        history.append(ANSWER)
    pairs = [(cost([question(next(photo))]), cost([*history, question(next(photo))])) for photo in photos[TURNS - 1 :]]
    first, last = map(median, zip(*pairs, strict=True))
    print(f"Medians of {len(pairs)} photos: turn 1 {first:.1f} ms, turn {TURNS} {last:.1f} ms, {last / first:.2f}×.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
