"""How many workers a server runs, and how much it takes on."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

from popout.errors import InputError

QUEUE = 64
GPU_WORKERS, GPU_BATCH = 2, 16  # On each GPU, one worker decodes images while the other computes.


@dataclass(frozen=True)
class Capacity:
    """The hardware that a server uses, and how its requests are spread over it."""

    cores: int
    gpus: int
    workers: int
    batch: int  # Requests that a worker takes at a time.
    queue: int  # Requests that may wait for a worker.

    @classmethod
    def of(
        cls, device: str = "auto", workers: int | None = None, batch: int | None = None, queue: int = QUEUE
    ) -> "Capacity":
        """Return the capacity for `device`, with defaults that suit this machine where an option is None."""
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"--device must be auto, cpu or cuda, not {device!r}; CUDA_VISIBLE_DEVICES picks GPUs")
        cores, gpus = _cores(), 0 if device == "cpu" else _gpus()
        if device == "cuda" and not gpus:
            raise InputError("there is no GPU here that torch can use; leave out --device")
        usual = GPU_WORKERS * gpus or max(min(cores, 2), cores // 4)
        return cls(cores, gpus, workers or usual, batch or (GPU_BATCH if gpus else 1), queue)

    @property
    def threads(self) -> int:
        """The number of threads that each worker gets when all are busy."""
        return max(1, self.cores // self.workers)


def _cores() -> int:
    import joblib

    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(asked))
    return joblib.cpu_count()  # This follows a container's CPU quota.


def _gpus() -> int:
    """Count the GPUs in another process, so that the server's own never imports torch. TorchServe needs nvidia-smi."""
    script = "import torch; print(torch.cuda.device_count())"
    return int(subprocess.check_output([sys.executable, "-c", script])) if shutil.which("nvidia-smi") else 0
