"""Tiny vision-language models with random weights, each with its family's own architecture and processor."""

import json

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 272,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}


def template(image, start="", reply=""):
    return (
        start + "{% for turn in messages %}{{ turn.role }}: {% for part in turn.content %}"
        "{% if part.type == 'image' %}" + image + "{% else %}{{ part.text }}{% endif %}{% endfor %}; {% endfor %}"
        "{% if add_generation_prompt %}assistant:" + reply + "{% endif %}"
    )


def tokenizer(*, has_bos, **special):
    """One token for each byte. Like the real ones, one that has a first token adds it unless told not to."""
    words = ["<s>", "</s>", "<pad>", *special.values(), *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    if has_bos:
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    first = {"bos_token": "<s>"} if has_bos else {}
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", pad_token="<pad>", extra_special_tokens=special, **first
    )


def llava(folder, reply=""):
    hf.LlavaProcessor(
        hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32),
        tokenizer(has_bos=True, image_token="<image>"),
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template("<image>", reply=reply),
    ).save_pretrained(folder)
    return hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**VISION), text_config=hf.LlamaConfig(**TEXT), image_token_index=3
    )


def gemma3(folder):
    hf.Gemma3Processor(
        hf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32}),
        tokenizer(has_bos=True, image_token="<soft>", boi_token="<boi>", eoi_token="<eoi>"),
        chat_template=template("<boi>", start="{{ bos_token }}"),
        image_seq_length=4,
    ).save_pretrained(folder)
    return hf.Gemma3Config(
        vision_config=VISION,
        text_config=TEXT | {"head_dim": 16},
        mm_tokens_per_image=4,
        image_token_index=3,
        boi_token_index=4,
        eoi_token_index=5,
    )


def qwen(folder, family, **vision):
    """The files are written one by one, as on the hub: the processor's video part can't be built here."""
    names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    tokenizer(has_bos=False, **{f"{role}_token": f"<|{name}|>" for role, name in names.items()}).save_pretrained(folder)
    images = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "processor_class": f"{family}Processor",
        "patch_size": 4,
        "size": {"shortest_edge": 64, "longest_edge": 16384},
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    (folder / "chat_template.jinja").write_text(template("<|vision_start|><|image_pad|><|vision_end|>"))
    return getattr(hf, f"{family}Config")(
        vision_config={"depth": 1, "num_heads": 2, "patch_size": 4, **vision},
        text_config=TEXT | {"head_dim": 16, "rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2]}},
        **{f"{role}_token_id": index for index, role in enumerate(names, 3)},
    )


QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 32}
FAMILIES = {
    "llava": llava,
    "gemma3": gemma3,
    "qwen2-vl": lambda folder: qwen(folder, "Qwen2VL", embed_dim=16, hidden_size=32),
    "qwen2.5-vl": lambda folder: qwen(folder, "Qwen2_5_VL", window_size=16, **QWEN_VISION),
    "qwen3-vl": lambda folder: qwen(folder, "Qwen3VL", deepstack_visual_indexes=[0], **QWEN_VISION),
}


def random_model(config):
    torch.manual_seed(0)
    model = hf.AutoModelForImageTextToText.from_config(config)
    if config.model_type == "gemma3":  # Its projection starts at zero, which would leave it blind.
        torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    return model
