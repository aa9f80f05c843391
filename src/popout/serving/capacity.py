"""How many workers a server runs, and how much it takes on."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

from popout.errors import InputError

QUEUE = 64
GPU_WORKERS, GPU_BATCH = 2, 16  # for each GPU: one worker decodes while the other computes


@dataclass(frozen=True)
class Capacity:
    cores: int
    gpus: int
    workers: int
    batch: int  # requests that a worker takes at a time
    queue: int  # requests that may wait for one

    @classmethod
    def of(
        cls, device: str = "auto", workers: int | None = None, batch: int | None = None, queue: int = QUEUE
    ) -> "Capacity":
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"--device must be auto, cpu or cuda, not {device!r}; CUDA_VISIBLE_DEVICES picks GPUs")
        cores, gpus = _cores(), 0 if device == "cpu" else _gpus()
        if device == "cuda" and not gpus:
            raise InputError("there is no GPU here that torch can use; leave out --device")
        usual = GPU_WORKERS * gpus or max(min(cores, 2), cores // 4)
        return cls(cores, gpus, workers or usual, batch or (GPU_BATCH if gpus else 1), queue)

    @property
    def threads(self) -> int:
        """Of each worker, when all are busy."""
        return max(1, self.cores // self.workers)


def _cores() -> int:
    import joblib

    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(asked))
    return joblib.cpu_count()  # it heeds a container's CPU quota


def _gpus() -> int:
    """Asked of another process, so that the server's own never holds torch. TorchServe too needs nvidia-smi."""
    script = "import torch; print(torch.cuda.device_count())"
    return int(subprocess.check_output([sys.executable, "-c", script])) if shutil.which("nvidia-smi") else 0
