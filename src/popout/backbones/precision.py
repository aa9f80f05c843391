"""The device and the arithmetic that an encoder runs on."""

import os
from dataclasses import dataclass
from functools import cache

import torch

from popout.backbones.int8 import is_exact
from popout.errors import InputError

PRECISION_VARIABLE = "POPOUT_PRECISION"


@dataclass(frozen=True)
class Precision:
    """The number formats of an encoder's layers."""

    floats: torch.dtype
    int8: bool = False  # If so, most linear layers are in int8 and the rest in float32. Only attention is in `floats`.

    def __str__(self) -> str:
        return "int8-" * self.int8 + str(self.floats).removeprefix("torch.")


def choose_device(name: str) -> torch.device:
    """Return the device for "auto", "cpu", "cuda" or "cuda:N"."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    if name == "cpu" or (kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))):
        return torch.device(name)
    raise InputError(f"there is no device {name!r} here; use auto, cpu, or cuda or cuda:N on a machine with a GPU")


def choose_precision(device: torch.device) -> Precision:
    """Return the fastest precision on `device`, unless POPOUT_PRECISION asks for float32."""
    asked = os.environ.get(PRECISION_VARIABLE, "").strip().lower() or "auto"
    if asked not in ("auto", "float32"):
        raise InputError(f"{PRECISION_VARIABLE} must be auto or float32, not {asked!r}")
    if asked == "float32":
        return Precision(torch.float32)
    return _fastest_on_cpu() if device.type == "cpu" else Precision(torch.float16)


@cache
def _fastest_on_cpu() -> Precision:
    """Use reduced precision only where the hardware has instructions for it. Emulated, it is slower than float32."""
    native = {name for name, present in torch.cpu.get_capabilities().items() if present is True}
    return Precision(
        torch.bfloat16 if native & {"avx512_bf16", "amx_bf16"} else torch.float32,
        "avx2" in native and is_exact(),
    )


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return an autocast context for the heads' larger matrix products. They are too small to gain from it on a GPU."""
    return torch.autocast("cpu", torch.bfloat16, enabled=choose_precision(device).floats == torch.bfloat16)
