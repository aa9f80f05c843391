"""What a server tells its operators: Prometheus metrics, and a log. Neither holds anything that a client wrote."""

import logging
from collections.abc import Callable
from logging.handlers import RotatingFileHandler
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from popout.serving.replies import COST, EXEMPLARS, MODEL, NOVELTY, REASON, STATUSES, Reply

SECONDS = (0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
DISTANCES = [step / 10 for step in range(1, 11)]
LOG_BYTES, OLD_LOGS = 5_000_000, 3


class Monitor:
    """A server's metrics, and its `requests.log` in the folder `logs`. `held` counts the requests in hand."""

    def __init__(self, logs: Path, held: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("popout_requests_held", "Requests that are waiting or being answered.", registry=registry).set_function(
            held
        )
        self.model = Info("popout_model", "The version that is being served.", registry=registry)
        self._seconds = Histogram(
            "popout_request_seconds",
            "Time from a request's arrival to its reply.",
            ["endpoint", "status"],
            registry=registry,
            buckets=SECONDS,
        )
        self._refusals = Counter("popout_refusals", "Requests that were refused.", ["reason"], registry=registry)
        self._exemplars = Counter("popout_exemplar_sets", "Exemplar sets, by outcome.", ["outcome"], registry=registry)
        self._novelty = Histogram(
            "popout_corpus_distance",
            "Distance to the nearest corpus image.",
            registry=registry,
            buckets=DISTANCES,
        )
        for reason in STATUSES:  # A counter must exist at 0, or Prometheus's `rate` misses its first increase.
            self._refusals.labels(reason)
        self._file = RotatingFileHandler(
            logs / "requests.log", maxBytes=LOG_BYTES, backupCount=OLD_LOGS, encoding="utf-8"
        )
        self._file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self.log = logging.Logger("popout")
        self.log.addHandler(self._file)

    def observe(self, endpoint: str, reply: Reply, seconds: float) -> None:
        """Record one finished request, which took `seconds` from arrival to reply."""
        headers = reply.headers
        self._seconds.labels(endpoint, reply.status).observe(seconds)
        if REASON in headers:
            self._refusals.labels(headers[REASON]).inc()
        if EXEMPLARS in headers:
            self._exemplars.labels(headers[EXEMPLARS]).inc()
        if NOVELTY in headers:
            self._novelty.observe(float(headers[NOVELTY]))
        outcome = f"{headers[MODEL]} cost {headers[COST]}" if COST in headers else headers.get(REASON, "")
        self.log.info("%s %d %.0f ms %s", endpoint, reply.status, 1000 * seconds, outcome)

    def close(self) -> None:
        """Close the log file."""
        self._file.close()
