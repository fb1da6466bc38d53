"""Where local models run, and in which number format."""

from functools import cache

import torch


@cache
def best_device() -> torch.device:
    """CUDA or MPS when present, otherwise the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@cache
def best_dtype() -> torch.dtype:
    """The fastest format on `best_device()`.

    bfloat16 is several times faster than float32 on a CPU with instructions for it, and far slower on one without.
    """
    match best_device().type:
        case "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        case "mps":
            return torch.float16
    features = torch.cpu.get_capabilities()
    native = features.get("avx512_bf16") or features.get("amx_bf16")
    return torch.bfloat16 if native else torch.float32
