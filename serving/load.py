"""Start a server on loopback, and put it under load: python -m serving.load FOLDER_OF_PHOTOGRAPHS

It exits with 1 if the server misses any promise that docs/serving.md makes of it.
"""

import argparse
import random
import secrets
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np

import popout
from popout.io.folders import list_images
from popout.io.manifest import BUNDLED, ORIGIN_FILE
from popout.serving.replies import ADMIN_KEY_VARIABLE
from serving.local import LocalServer, local_server
from serving.traffic import Case, Outcome, bad_cases, good_cases, heavy_cases

BAD_SHARE, PARTS, CROWD = 0.1, 5, 300
MAX_SLOWDOWN = 3  # Heavy requests may raise the 99th percentile of small ones by this factor.
ADMIN_KEY = secrets.token_urlsafe()


def send_all(server: LocalServer, cases: Sequence[Case], clients: int) -> list[Outcome]:
    """Send each case once, from `clients` threads, and return the outcomes in order."""
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(lambda case: case.send(server), cases))


def during(server: LocalServer, cases: Sequence[Case], clients: int, event: Callable[[], object]) -> list[Outcome]:
    """Keep up a steady load from before `event` until each client has had a response after it. Return the outcomes."""
    outcomes, started, over = list[Outcome](), threading.Event(), threading.Event()

    def client(first: int) -> None:
        for case in cycle([*cases[first:], *cases[:first]]):
            last = over.is_set()
            outcomes.append(case.send(server))
            started.set()
            if last:
                return

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, first) for first in range(clients)]
        try:
            started.wait(120)
            event()
        finally:
            over.set()
        for future in running:
            future.result()
    return outcomes


def report(name: str, passed: bool, outcomes: list[Outcome], more: str) -> bool:
    """Print one line about a scenario, and return `passed`."""
    statuses, wrong = (
        dict(sorted(Counter(o.status for o in outcomes).items())),
        sum(not o.right for o in outcomes if o.status != 503),
    )
    print(f"{'ok' if passed else 'FAILED'}: {name}: statuses {statuses}, {wrong} wrong; {more}", flush=True)
    return passed


@contextmanager
def heavy_traffic(server: LocalServer, heavy: list[list[Case]]) -> Iterator[list[Outcome]]:
    """Keep sending each list of cases from a client of its own, while a third adds and removes a concept."""
    outcomes, over = list[Outcome](), threading.Event()

    def client(cases: list[Case]) -> None:
        for case in cycle(cases):
            outcomes.append(case.send(server))
            if over.is_set():
                return

    def administrator() -> None:
        admin = popout.Client(server.url, admin_key=ADMIN_KEY, retries=0)
        while not over.wait(5):
            admin.add_concept("passing", heavy[0][0].fields["image"])
            admin.remove_concept("passing")

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(administrator), *(pool.submit(client, cases) for cases in heavy)]
        try:
            yield outcomes
        finally:
            over.set()
        for future in running:
            future.result()


def mixed(name: str, server: LocalServer, cases: list[Case], clients: int) -> tuple[bool, float]:
    """Check that valid and invalid requests all get the right response. Also return the valid ones' 99th percentile."""
    outcomes, memory, start = list[Outcome](), [], time.perf_counter()
    for part in range(PARTS):
        outcomes += send_all(server, cases[part::PARTS], clients)
        memory.append(server.megabytes())
    median, slow = np.percentile([o.seconds for o in outcomes if o.status == 200], [50, 99])
    rate = f"{len(cases) / (time.perf_counter() - start):.1f} a second, median {median:.2f} s, 99% in {slow:.2f} s"
    return report(name, all(o.right for o in outcomes), outcomes, f"{rate}; MB after each fifth: {memory}"), slow


def with_heavy_requests(
    server: LocalServer, good: list[Case], bad: list[Case], heavy: list[list[Case]], count: int, clients: int
) -> bool:
    """Send `count` small requests alone, and again beside heavy ones. Check their latency, and the memory after."""
    draw = random.Random(0)
    cases = draw.choices(bad, k=round(BAD_SHARE * count)) + draw.choices(good, k=count - round(BAD_SHARE * count))
    draw.shuffle(cases)
    (alone_passed, alone), before = mixed("small alone", server, cases, clients), server.megabytes()
    with heavy_traffic(server, heavy) as outcomes:
        beside_passed, beside = mixed("small beside heavy", server, cases, clients)
    time.sleep(2)  # An abandoned request takes a moment to stop.
    after = server.megabytes()
    passed = all(o.right for o in outcomes) and beside <= MAX_SLOWDOWN * alone and after < 1.1 * before
    figures = f"small ones' 99th percentile is {beside / alone:.1f} times as long; {before} MB before, {after} after"
    return report("heavy", passed, outcomes, figures) and alone_passed and beside_passed


def overloaded(server: LocalServer, good: list[Case]) -> bool:
    """Check that a crowd of requests gets either right responses or 503s, and that the server recovers."""
    outcomes = send_all(server, random.Random(0).choices(good, k=CROWD), CROWD)
    refused, after = [o.seconds for o in outcomes if o.status == 503], send_all(server, good[:20], 4)
    passed = bool(refused) and all(o.right or o.status == 503 for o in outcomes) and all(o.right for o in after)
    times = "the median 503 took {:.2f} s, and the slowest {:.2f} s".format(*np.percentile(refused or [0], [50, 100]))
    return report(f"{CROWD} at once", passed, outcomes, f"{times}; then {sum(o.right for o in after)} of 20 were right")


def with_a_worker_killed(server: LocalServer, good: list[Case], clients: int) -> bool:
    """Check that killing a worker costs at most the request that it was working on."""

    def kill() -> None:
        server.workers()[0].kill()
        time.sleep(10)

    outcomes = during(server, good, clients, kill)
    lost = [o for o in outcomes if not o.right]
    return report(
        "a worker killed",
        [o.status for o in lost] in ([], [503]),
        outcomes,
        "at most the one request that it had may get a 503",
    )


def swapped(server: LocalServer, good: list[Case], clients: int, scratch: Path) -> bool:
    """Check that swapping the model under load fails no request."""
    copy = Path(shutil.copytree(BUNDLED, scratch / "copy"))
    (copy / ORIGIN_FILE).write_text("copy/2", "utf-8")
    outcomes = during(server, good, clients, lambda: server.swap(copy))
    versions = Counter(o.version for o in outcomes)
    return report("a swap", all(o.right for o in outcomes) and len(versions) == 2, outcomes, f"{dict(versions)}")


def main() -> None:
    """Run every scenario on the folder that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--images", type=int, default=40)
    given = parser.parse_args()
    images = list_images([given.folder])[: given.images]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model, photograph = popout.load(device="cpu"), images[0].read_bytes()
        good, heavy = good_cases(model, images, scratch / "concepts"), heavy_cases(model, photograph)
        options = ("--concepts", scratch / "concepts", "--device", "cpu")
        with local_server(scratch / "server", *options, environment={ADMIN_KEY_VARIABLE: ADMIN_KEY}) as server:
            send_all(server, good[:12], 4)  # Each worker encodes the concepts once.
            passed = [
                with_heavy_requests(server, good, bad_cases(photograph), heavy, given.requests, given.clients),
                overloaded(server, good),
                with_a_worker_killed(server, good, given.clients),
                swapped(server, good, given.clients, scratch),
            ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
