"""TorchServe's process. It listens on Unix sockets in the run folder, where no other user can reach it."""

import ctypes
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import ts

from popout.backbones.weights import FOLDER_VARIABLE
from popout.io.limits import MAX_REQUEST_BYTES, MAX_REQUEST_PIXELS
from popout.serving.capacity import Capacity
from popout.serving.handler import CONCEPTS_VARIABLE, FAILURES_VARIABLE, GPUS_VARIABLE
from popout.serving.java import find_java
from popout.serving.replies import ADMIN_KEY_VARIABLE, KEY_VARIABLE

# The names of two sockets and four folders inside the run folder.
INFERENCE, MANAGEMENT = "infer", "manage"
STORE, FAILURES, CONCEPTS, CANCELLED = "store", "failures", "concepts", "cancelled"
JAVA_LOG, WORKER_LOG = "java.log", "ts_log.log"
PR_SET_PDEATHSIG = 1


@contextmanager
def torchserve(run: Path, logs: Path, capacity: Capacity) -> Iterator[subprocess.Popen[bytes]]:
    """Run TorchServe in the folder `run` for as long as the block lasts. It starts with no model."""
    home = Path(ts.__file__).parents[1]
    for name in (STORE, CANCELLED):
        (run / name).mkdir()
    (run / "config.properties").write_text(_configuration(run, capacity), "utf-8")
    (run / "log4j2.xml").write_bytes(Path(__file__).with_name("log4j2.xml").read_bytes())
    # TorchServe lets TS_* variables override its configuration, keys and addresses included.
    withheld = ("TS_", KEY_VARIABLE, ADMIN_KEY_VARIABLE, GPUS_VARIABLE)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(withheld)}
    if "CUDA_VISIBLE_DEVICES" in inherited:  # TorchServe reads only numbers there, so each worker restores it.
        inherited[GPUS_VARIABLE] = inherited["CUDA_VISIBLE_DEVICES"]
    ours = {
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(capacity.gpus or 1))),
        FOLDER_VARIABLE: run,
        FAILURES_VARIABLE: run / FAILURES,
        CONCEPTS_VARIABLE: run / CONCEPTS,
        "TMPDIR": run,
        "LOG_LOCATION": logs,
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), capacity.threads),
    }
    # This is the command that `torchserve --start` runs. Without that go-between, we own the process.
    command = [
        *(find_java(), "-Xms32m", "-Xmx2g", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
        # With these, Java gives back the memory of large requests within seconds.
        *("-XX:+UseG1GC", "-XX:G1PeriodicGCInterval=3000", "-XX:MinHeapFreeRatio=10", "-XX:MaxHeapFreeRatio=30"),
        "-Dio.netty.allocator.type=unpooled",
        *(f"-Dmodel_server_home={home}", f"-Djava.io.tmpdir={run}", f"-Dlog4j.configurationFile={run}/log4j2.xml"),
        *("-cp", str(home / "ts/frontend/*"), "org.pytorch.serve.ModelServer", "--python", sys.executable),
        *("-f", str(run / "config.properties"), "-s", str(run / STORE), "-ncs"),
    ]
    with (logs / JAVA_LOG).open("wb") as printed:
        process = subprocess.Popen(
            command,
            cwd=run,
            env=inherited | {name: str(value) for name, value in ours.items()},
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
            umask=0o077,
            start_new_session=True,
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )
    try:
        yield process
    finally:  # It holds nothing that needs an orderly shutdown.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def why_it_stopped(process: subprocess.Popen[bytes], logs: Path) -> str:
    """Return a message for a TorchServe that has ended, with the last that it printed other than a stack trace."""
    lines = (logs / JAVA_LOG).read_text("utf-8", "replace").splitlines()
    said = " ".join([line for line in lines if line[:1].isalnum()][-3:]) or "it printed nothing"
    return f"TorchServe stopped with status {process.returncode}: {said}; see {logs}"


def why_a_worker_died(alias: str, logs: Path) -> str | None:
    """If a worker of the model `alias` has died, return the last line of its standard error, or else what is known."""
    ours = []
    with suppress(FileNotFoundError):  # The log is being rotated.
        recent = (logs / WORKER_LOG).read_bytes()[-200_000:].decode(errors="replace")
        ours = [line for line in recent.splitlines() if f"-{alias}_" in line]
    if not any(re.match(r"\S+ \[(WARN |ERROR)\] \S+(?<!-stderr) - ", line) for line in ours):  # TorchServe's own lines.
        return None
    printed = [line.partition("-stderr - ")[2] for line in ours]
    return next(filter(None, reversed(printed)), "it printed nothing, as when the system kills it for lack of memory")


def _configuration(run: Path, capacity: Capacity) -> str:
    settings = {
        "inference_address": f"unix:{run / INFERENCE}",
        "management_address": f"unix:{run / MANAGEMENT}",
        "enable_model_api": "true",
        "allowed_urls": "(?!)",  # This pattern matches no URL.
        "enable_metrics_api": "false",
        "disable_system_metrics": "true",
        # gRPC can't be closed or put on a socket. TorchServe's own keys, which stay in the run folder, guard it.
        "grpc_inference_address": "127.0.0.1",
        "grpc_management_address": "127.0.0.1",
        "grpc_inference_port": 0,
        "grpc_management_port": 0,
        "token_expiration_min": 100 * 365 * 24 * 60,
        "decode_input_request": "false",
        "number_of_gpu": capacity.gpus,
        "job_queue_size": 10_000,  # The front enforces the real limit.
        "max_request_size": 2 * MAX_REQUEST_BYTES,
        "max_response_size": 2 * MAX_REQUEST_PIXELS,  # A larger reply kills its worker. A map takes half at most.
    }
    return "".join(f"{name}={value}\n" for name, value in settings.items())


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
