"""`popout serve` as a process of its own on loopback, for the load script, the benchmark and the tests."""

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

from popout.serving.replies import KEY_VARIABLE

COMMAND = (sys.executable, "-m", "popout")


@dataclass(frozen=True)
class LocalServer:
    process: subprocess.Popen[str]
    folder: Path
    curl: str  # the line that it printed
    url: str
    key: str

    def request(self, method: str, path: str, key: str | None = None, **options: Any) -> requests.Response:
        with requests.Session() as session:
            session.trust_env, session.headers["Authorization"] = False, f"Bearer {key or self.key}"
            return session.request(method, self.url + path, timeout=120, **options)

    def post(self, endpoint: str, fields: Any, **options: Any) -> requests.Response:
        return self.request("POST", f"/predictions/{endpoint}", files=fields, **options)

    def swap(self, source: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*COMMAND, "swap", str(source), "--dir", self.folder], capture_output=True, text=True)

    def family(self) -> list[psutil.Process]:
        """The front, TorchServe, and then the workers."""
        front = psutil.Process(self.process.pid)
        return [front, *front.children(recursive=True)]

    def megabytes(self) -> int:
        return sum(process.memory_info().rss for process in self.family()) // 10**6


@contextmanager
def local_server(folder: Path, *arguments: object, environment: Mapping[str, str] = {}) -> Iterator[LocalServer]:
    command = [*COMMAND, "serve", "--port", "0", "--dir", str(folder), *map(str, arguments)]
    variables = {**os.environ, KEY_VARIABLE: "", **environment}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            curl = next((line for line in process.stdout or () if "curl" in line), "")
            if not (printed := re.search(r"Bearer (\S+)['\"].* (http\S+)/predictions", curl)):
                raise RuntimeError("the server didn't start")
            yield LocalServer(process, folder, curl, printed[2], variables[KEY_VARIABLE] or printed[1])
        finally:
            process.terminate()
