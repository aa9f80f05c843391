"""How many workers a server runs, and how much it takes on."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass

from popout.errors import InputError, PopoutError

QUEUE = 64
GPU_WORKERS, GPU_BATCH = 2, 16  # On each GPU, one worker decodes images while the other computes.
SMALL_COST, MEDIUM_COST, BUDGET = 5, 32, 1000  # The most that a job of each lane may cost, in views.
HANDED_BACK = 202  # A worker's status for a job that belongs in a slower lane.
LARGE_SUFFIX, LARGE_NICENESS = "-large", 5  # The large lane's workers get a quarter of a core that others want.


@dataclass(frozen=True)
class Capacity:
    """The hardware that a server uses, and how its requests are spread over it."""

    cores: int
    gpus: int
    workers: int
    batch: int  # Requests that a worker takes at a time.
    queue: int  # Requests that may wait in each lane.
    large_workers: int  # Further workers, which take only large requests.
    budget: int  # The most that one request may cost, in views.

    @classmethod
    def of(
        cls,
        device: str = "auto",
        workers: int | None = None,
        batch: int | None = None,
        queue: int = QUEUE,
        large_workers: int | None = None,
        budget: int = BUDGET,
    ) -> Capacity:
        """Return the capacity for `device`, with defaults that suit this machine where an option is None."""
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"--device must be auto, cpu or cuda, not {device!r}; CUDA_VISIBLE_DEVICES picks GPUs")
        cores, gpus = _cores(), 0 if device == "cpu" else _gpus()
        if device == "cuda" and not gpus:
            raise InputError("there is no GPU here that torch can use; leave out --device")
        workers = workers or GPU_WORKERS * gpus or max(min(cores, 2), cores // 4)
        large_workers = max(1, workers // 2) if large_workers is None else large_workers
        return cls(cores, gpus, workers, batch or (GPU_BATCH if gpus else 1), queue, large_workers, budget)

    @property
    def threads(self) -> int:
        """The number of threads that each worker gets when all are busy."""
        return max(1, self.cores // self.workers)


def trim_memory() -> None:
    """Return the memory that this process has freed to the system. glibc would keep it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _cores() -> int:
    import joblib

    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(asked))
    return joblib.cpu_count()  # This follows a container's CPU quota.


def _gpus() -> int:
    """Count the GPUs that popout can use, in another process, so that the server's own never imports torch."""
    if not shutil.which("nvidia-smi"):
        return 0
    script = "import torch, popout.backbones.precision as p; print(p.choose_device('auto').type == 'cuda' and "
    done = subprocess.run([sys.executable, "-c", script + "torch.cuda.device_count() or 0)"], capture_output=True)
    if done.returncode:
        raise PopoutError(f"torch can't look for GPUs: {done.stderr.decode(errors='replace')[-500:]}; try --device cpu")
    return int(done.stdout.split()[-1])
