import pytest

from vald_guard.models.chat import complete
from vald_guard.models.huggingface import HuggingFaceChat

EXAMPLES = [
    ("user", "Capital of Spain?"),
    ("assistant", "Madrid."),
    ("user", "Capital of Italy?"),
    ("assistant", "Rome."),
]


@pytest.mark.models
def test_a_prompts_examples_are_read_once_and_change_no_later_answer():
    llm = HuggingFaceChat(model="HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=8)
    read = []
    hook = llm.load().model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].numel()))
    replies, costs = [], []
    for country in ("France", "Japan", "France"):
        read.clear()
        replies.append(complete(llm, [*EXAMPLES, ("user", f"Capital of {country}?")]).text)
        costs.append(sum(read))
    hook.remove()
    assert "Paris" in replies[0] == replies[2]
    assert "Tokyo" in replies[1]
    assert costs[2] < costs[0] / 2
