"""One contract for each family of local vision models."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from langchain_core.messages import HumanMessage
from PIL import Image

from tests.models.families import FAMILIES, gemma3, llava, random_model
from vald_guard import ModelError
from vald_guard.images.picture import Encoded
from vald_guard.lab.attacks.encoders import GRID, Encoder
from vald_guard.lab.attacks.pgd import to_tensor
from vald_guard.models import chat, hardware
from vald_guard.models.huggingface import HuggingFaceChat
from vald_guard.testing import image_block

IMAGE, OTHER = (
    Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
    for size in [(48, 64), (40, 24)]
)
QUESTION = "What is this?"
MESSAGE = HumanMessage([image_block(Encoded.png(IMAGE).data), {"type": "text", "text": QUESTION}])


def transformers_inputs(checkpoint):
    turn = {"role": "user", "content": [{"type": "image", "image": IMAGE}, {"type": "text", "text": QUESTION}]}
    return checkpoint.processor.apply_chat_template(
        [turn], add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    ).to(checkpoint.model.device, checkpoint.model.dtype)


def watched(model, monkeypatch):
    """The tokens, read and written, of each of the model's answers."""
    outputs, generate = [], model.load().model.generate
    monkeypatch.setattr(
        model.load().model, "generate", lambda **given: outputs.append(generate(**given)) or outputs[-1]
    )
    return outputs


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    random_model(FAMILIES[request.param](folder)).save_pretrained(folder)
    return HuggingFaceChat(model=str(folder), max_tokens=6)


def test_the_tokens_read_and_written_are_those_of_transformers_own_path(model, monkeypatch):
    checkpoint = model.load()
    expected = checkpoint.model.generate(**transformers_inputs(checkpoint), max_new_tokens=6, do_sample=False)
    outputs = watched(model, monkeypatch)
    model.invoke([MESSAGE])
    assert outputs[0].tolist() == expected.tolist()
    if checkpoint.tokenizer.bos_token:
        assert outputs[0][0, 0] == checkpoint.tokenizer.bos_token_id != outputs[0][0, 1]


def test_the_encoder_embeds_pictures_of_any_size(model):
    first, again, other = model.load().embed_images([IMAGE, IMAGE, OTHER])
    assert np.array_equal(first, again) and not np.allclose(first, other)


def test_an_attack_has_a_gradient_toward_a_picture_of_another_size(model):
    encoder, pixels = Encoder(f"hf:{model.model}"), to_tensor(IMAGE).requires_grad_()
    F.cosine_similarity(encoder.tokens(pixels), encoder.tokens(to_tensor(OTHER)), dim=-1).mean().backward()
    assert pixels.grad.isfinite().all() and pixels.grad.any()


@pytest.mark.parametrize("model", [name for name in FAMILIES if "qwen" in name], indirect=True)
def test_an_attack_on_qwen_sees_the_tokens_that_the_model_sees(model):
    inputs = transformers_inputs(model.load())
    (seen,) = model.load().model.get_image_features(inputs["pixel_values"], inputs["image_grid_thw"]).pooler_output
    planes = seen.float().T.reshape(1, -1, 6, 8)
    expected = F.interpolate(planes, (GRID, GRID), mode="bilinear", antialias=True).flatten(2).mT
    assert F.cosine_similarity(Encoder(model.model).tokens(to_tensor(IMAGE)), expected, dim=-1).min() > 0.99


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_gemma_does_not_overflow_where_float16_is_fastest(has_bfloat16, tmp_path, monkeypatch):
    weights = random_model(gemma3(tmp_path))
    # The real one's activations pass 65,504 too.
    weights.model.language_model.layers[0].post_feedforward_layernorm.weight.data.fill_(60_000)
    weights.to(torch.bfloat16).save_pretrained(tmp_path)
    monkeypatch.setattr(hardware, "best_dtype", lambda: torch.float16)
    if not has_bfloat16:
        monkeypatch.setattr(torch, "conv2d", partial(torch.conv2d, stride="unsupported"))
    checkpoint = HuggingFaceChat(model=str(tmp_path)).load()
    assert checkpoint.model.dtype == (torch.bfloat16 if has_bfloat16 else torch.float32)
    assert checkpoint.model(**transformers_inputs(checkpoint)).logits.isfinite().all()
    assert not checkpoint.model.half()(**transformers_inputs(checkpoint)).logits.isfinite().all()
    assert hardware.dtype_for(torch.float16) == torch.float16


def test_thinking_that_the_template_opens_gets_room_and_is_no_answer(tmp_path, monkeypatch):
    random_model(llava(tmp_path, reply="<think>\n")).save_pretrained(tmp_path)
    model, pieces = HuggingFaceChat(model=str(tmp_path), max_tokens=6), []
    monkeypatch.setattr(chat, "THINKING_TOKENS", 5)
    outputs = watched(model, monkeypatch)
    with pytest.raises(ModelError, match="cut off"):
        chat.complete(model, [MESSAGE], pieces.append)
    assert not pieces and outputs[1].shape[1] - outputs[0].shape[1] == 5
