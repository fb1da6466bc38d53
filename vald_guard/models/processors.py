"""Loading the processor that turns a model's text and images into its inputs. Importing this imports transformers."""

from typing import Any

from transformers import PROCESSOR_MAPPING, AutoConfig, AutoProcessor


def load_processor(name: str, **options: Any) -> Any:
    """Qwen-VL's needs torchvision for its video part alone, so without torchvision that part is left out."""
    try:
        return AutoProcessor.from_pretrained(name, **options)
    except ImportError:
        whole = PROCESSOR_MAPPING.get(type(AutoConfig.from_pretrained(name, **options)), None)
        # A processor is given its parts by position, so only the last can be left out.
        if whole is None or whole.get_attributes()[-1] != "video_processor":
            raise
    parts = whole.get_attributes()[:-1]
    for_images: Any = type(whole.__name__, (whole,), {"get_attributes": classmethod(lambda _: [*parts])})
    return for_images.from_pretrained(name, **options)
