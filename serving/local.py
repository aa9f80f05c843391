"""Running `popout serve` as a separate process on loopback, for the load test, the benchmark and the tests."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import requests

from popout.serving.replies import ADMIN_KEY_VARIABLE, KEY_VARIABLE

COMMAND = (sys.executable, "-m", "popout")


@dataclass(frozen=True)
class LocalServer:
    """A running `popout serve`, with the folder that its `--dir` names."""

    process: subprocess.Popen[str]
    folder: Path
    curl: str  # The example command that it printed.
    url: str
    key: str

    def request(self, method: str, path: str, key: str | None = None, **options: Any) -> requests.Response:
        """Send a request with the server's key, or with `key`. `options` go to `requests`."""
        with requests.Session() as session:
            session.trust_env, session.headers["Authorization"] = False, f"Bearer {key or self.key}"
            return session.request(method, self.url + path, timeout=options.pop("timeout", 600), **options)

    def post(self, endpoint: str, fields: Any, **options: Any) -> requests.Response:
        """Send `fields` to an endpoint as a multipart form. With none, `options` give the body."""
        return self.request("POST", f"/predictions/{endpoint}", files=fields, **options)

    def swap(self, source: object) -> subprocess.CompletedProcess[str]:
        """Run `popout swap` on this server, and return the finished command."""
        return subprocess.run([*COMMAND, "swap", str(source), "--dir", self.folder], capture_output=True, text=True)

    def processes(self) -> list[psutil.Process]:
        """Return the server's processes: the front, TorchServe, and then the workers."""
        front = psutil.Process(self.process.pid)
        return [front, *front.children(recursive=True)]

    def workers(self) -> list[psutil.Process]:
        """Return the workers, with those for large requests, which have a lower priority, last."""
        return sorted(self.processes()[2:], key=psutil.Process.nice)

    def megabytes(self) -> int:
        """Return the resident memory of all the server's processes, in MB."""
        return sum(process.memory_info().rss for process in self.processes()) // 10**6


@contextmanager
def local_server(folder: Path, *arguments: object, environment: Mapping[str, str] = {}) -> Iterator[LocalServer]:
    """Run `popout serve` with further `arguments` on a free port, for as long as the block lasts."""
    command = [*COMMAND, "serve", "--port", "0", "--dir", str(folder), *map(str, arguments)]
    variables = {**os.environ, KEY_VARIABLE: "", ADMIN_KEY_VARIABLE: "", **environment}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            curl = next((line for line in process.stdout or () if "curl" in line), "")
            if not (printed := re.search(r"Bearer (\S+)['\"].* (http\S+)/predictions", curl)):
                raise RuntimeError("the server didn't start")
            yield LocalServer(process, folder, curl, printed[2], variables[KEY_VARIABLE] or printed[1])
        finally:
            process.terminate()
