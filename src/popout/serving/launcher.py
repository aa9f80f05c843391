"""Running TorchServe: start it, know when it is really ready, and leave nothing behind."""

import ctypes
import fcntl
import http.client
import importlib.util
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from popout.encoders.weights import FOLDER_VARIABLE, locate
from popout.errors import InputError, PopoutError
from popout.serving.archives import archived_manifests, build_archives
from popout.serving.handler import CONCEPTS_VARIABLE, FAILURE_VARIABLE
from popout.serving.java import find_java
from popout.serving.limits import MAX_REQUEST_BYTES, MAX_REQUEST_PIXELS

HOST = "127.0.0.1"
START_SECONDS = 180
KEY_FILE = "key_file.json"  # TorchServe writes it into its working folder
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Server:
    url: str
    key: str
    endpoints: list[str]
    folder: Path
    process: subprocess.Popen[bytes]

    def introduction(self) -> str:
        more, endpoint = (
            ("", "proposals") if "proposals" in self.endpoints else ("-F exemplar_0=@like.jpg ", "localise")
        )
        request = f"-F image=@photo.jpg {more}{self.url}/predictions/{endpoint}"
        return (
            f"Ready at {self.url}/predictions/ with {', '.join(self.endpoints)}.\n"
            f"Logs are in {self.folder / 'logs'}. Ctrl-C stops the server. Try:\n\n"
            f"  curl -H {shlex.quote(f'Authorization: Bearer {self.key}')} {request}\n"
        )


@contextmanager
def serving(
    source: Path, folder: Path, port: int, concepts: Path | None = None, packed: bool = False
) -> Iterator[Server]:
    """Serve a model folder or, if `packed`, a folder of archives. Port 0 picks a free one."""
    torchserve = importlib.util.find_spec("ts")
    if torchserve is None or torchserve.origin is None:
        raise PopoutError("serving needs TorchServe; install popout with its `serve` extra")
    java, port, folder = find_java(), _free(port), folder.resolve()
    with ExitStack() as undo:
        run = undo.enter_context(_run_folder(folder))
        if packed:
            archived_manifests(source)
            shutil.copytree(source, run / "store", copy_function=shutil.copyfile)
        else:
            build_archives(source, run / "store")
        manifests = archived_manifests(run / "store")
        for encoder in {manifest.encoder for manifest in manifests.values() if manifest.encoder}:
            (run / encoder.relative_path).parent.mkdir()
            (run / encoder.relative_path).symlink_to(locate(encoder).resolve())
        (run / "config.properties").write_text(_configuration(port, run))
        # TorchServe lets TS_* variables override its configuration, keys and addresses included.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TS_")} | {
            FOLDER_VARIABLE: str(run),
            FAILURE_VARIABLE: str(run / "failure"),
            CONCEPTS_VARIABLE: str(concepts.resolve()) if concepts else "",
            "TMPDIR": str(run),
            "LOG_LOCATION": str(folder / "logs"),
            "METRICS_LOCATION": str(folder / "logs"),
        }
        home = Path(torchserve.origin).parents[1]
        # This is the command that `torchserve --start` runs. Without that go-between, we own the process.
        command = [
            *(java, "-Xmx2g", f"-Dmodel_server_home={home}", f"-Djava.io.tmpdir={run}"),
            *("-cp", str(home / "ts/frontend/*"), "org.pytorch.serve.ModelServer", "--python", sys.executable),
            *("-f", str(run / "config.properties"), "-s", str(run / "store"), "-ncs"),
            *("-m", *(f"{endpoint}={endpoint}.mar" for endpoint in manifests)),
        ]
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # the same lines go to logs/ts_log.log, which rotates
            stderr=undo.enter_context((folder / "logs" / "java.log").open("wb")),
            umask=0o077,
            start_new_session=True,
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )
        undo.callback(_stop, process)
        key = _wait_until_ready(process, folder, run, list(manifests))
        yield Server(f"http://{HOST}:{port}", key, list(manifests), folder, process)


def _configuration(port: int, run: Path) -> str:
    settings = {
        "inference_address": f"http://{HOST}:{port}",
        "management_address": f"unix:{run / 'manage'}",
        "enable_metrics_api": "false",
        "disable_system_metrics": "true",
        "grpc_inference_address": HOST,  # gRPC can't be closed; it takes the same keys
        "grpc_management_address": HOST,
        "grpc_inference_port": 0,
        "grpc_management_port": 0,
        "token_expiration_min": 10 * 365 * 24 * 60,
        "decode_input_request": "false",
        "default_workers_per_model": 1,
        "max_request_size": MAX_REQUEST_BYTES,
        "max_response_size": 2 * MAX_REQUEST_PIXELS,  # a larger answer would kill its worker; a PNG takes at most half
    }
    return "".join(f"{name}={value}\n" for name, value in settings.items())


def _free(port: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise InputError(f"port {port} can't be used ({error.strerror}); choose another with --port") from None
        return probe.getsockname()[1]


@contextmanager
def _run_folder(folder: Path) -> Iterator[Path]:
    """A private place in `folder` for this run, reached by a short link since a socket's path has 107 bytes at most."""
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    with (folder / "popout.lock").open("w") as lock, tempfile.TemporaryDirectory(prefix="popout-") as short:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another server is using {folder}; choose another with --dir") from None
        run = folder / "popout.run"

        def clear() -> None:
            shutil.rmtree(run, ignore_errors=True)
            (folder / KEY_FILE).unlink(missing_ok=True)

        clear()  # after a server that was killed
        run.mkdir(mode=0o700)
        Path(short, "r").symlink_to(run)
        try:
            yield Path(short, "r")
        finally:
            clear()


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
    finally:  # also at a second Ctrl-C
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_until_ready(process: subprocess.Popen[bytes], folder: Path, run: Path, endpoints: list[str]) -> str:
    """Returns the inference key. `/ping` says Healthy even when no model loads, so ask about each model's workers."""
    deadline, logs = time.monotonic() + START_SECONDS, folder / "logs"
    while time.monotonic() < deadline:
        if (run / "failure").exists():
            raise PopoutError(f"{(run / 'failure').read_text()}; see {logs}")
        if process.poll() is not None:
            raise PopoutError(f"TorchServe stopped while starting; see {logs}")
        with suppress(OSError, ValueError, LookupError, http.client.HTTPException):  # not up yet
            keys = json.loads((folder / KEY_FILE).read_bytes())
            states = [_worker_states(run / "manage", keys["management"]["key"], endpoint) for endpoint in endpoints]
            if all(state == {"READY"} for state in states):
                return keys["inference"]["key"]
        time.sleep(0.2)
    raise PopoutError(f"the models were not ready after {START_SECONDS} seconds; see {logs}")


def _worker_states(management: Path, key: str, endpoint: str) -> set[str]:
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(10)
        connection.sock.connect(str(management))
        connection.request("GET", f"/models/{endpoint}", headers={"Authorization": f"Bearer {key}"})
        return {worker["status"] for worker in json.load(connection.getresponse())[0]["workers"]}
