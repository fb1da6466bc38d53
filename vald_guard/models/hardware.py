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


def dtype_for(saved: torch.dtype | None) -> torch.dtype:
    """The format for a language model whose weights were `saved` in that one.

    A model that was trained with more range may overflow float16: Gemma 3 then writes nothing. Emulated bfloat16 is
    slower, but takes half the memory of float32.
    """
    if best_dtype() != torch.float16 or saved == torch.float16:
        return best_dtype()
    try:
        one = torch.ones(1, 1, 1, 1, dtype=torch.bfloat16, device=best_device())
        torch.conv2d(one @ one, one).item()
    except (RuntimeError, TypeError):
        return torch.float32
    return torch.bfloat16
