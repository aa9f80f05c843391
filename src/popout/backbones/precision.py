"""The device and the arithmetic that an encoder runs on."""

import os
import re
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
    """Return the device for "auto", "cpu", "cuda" or "cuda:N". "auto" takes the first GPU that torch can use."""
    if name == "auto":
        usable = (gpu for gpu in range(torch.cuda.device_count()) if torch.cuda.is_available() and _has_kernels(gpu))
        return next((torch.device("cuda", gpu) for gpu in usable), torch.device("cpu"))
    kind, _, index = str(name).partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or (index or "0") not in map(str, range(torch.cuda.device_count())):
        raise InputError(f"there is no device {name!r} here; use auto, cpu, or cuda or cuda:N on a machine with a GPU")
    if not torch.cuda.is_available() or not _has_kernels(int(index or 0)):
        raise InputError(
            f"torch {torch.__version__} can't run on the GPU {name!r}; "
            "install a build of torch that suits this GPU and its driver, or use the device cpu"
        )
    return torch.device("cuda", int(index or 0))


def _has_kernels(gpu: int) -> bool:
    """Return whether this build of torch has code for a GPU. `is_available` is true even for one that it lacks."""
    major, minor = torch.cuda.get_device_capability(gpu)
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list())):
        # Machine code runs on later GPUs of its own generation, and PTX on every later GPU.
        if int(number) <= 10 * major + minor and (kind == "compute" or int(number) // 10 == major):
            return True
    return torch.version.hip is not None  # AMD's GPUs have other names.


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
