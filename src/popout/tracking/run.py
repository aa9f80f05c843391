"""The record of one training run."""

import hashlib
from dataclasses import dataclass
from typing import Any

from popout.evaluation.metrics import Metrics


@dataclass(frozen=True)
class Run:
    """Everything that is recorded about one evaluated model, besides its files."""

    name: str  # The model's name in the registry.
    parameters: dict[str, Any]
    origin: dict[str, str]  # Hashes of its data, validation protocol, commit and code, and the encoder's precision.
    counts: dict[str, int]  # The size of its data set.
    metrics: dict[str, Metrics]  # By split. The bundled model's are under `bundled_SPLIT`.
    curves: dict[str, list[tuple[int, float]]]  # The (step, value) points of each loss.

    def key(self, weights_sha256: str) -> str:
        """Return a hash of the weights, validation protocol and parameters. Runs that share it are registered once."""
        same = (weights_sha256, self.origin["protocol_sha256"], self.parameters)
        return hashlib.sha256(repr(same).encode()).hexdigest()


def flatten(nested: dict[str, Any], separator: str = ".") -> dict[str, Any]:
    """Turn nested dictionaries into one, with keys such as `section.name`."""
    flat: dict[str, Any] = {}
    for section, value in nested.items():
        inner = flatten(value, separator) if isinstance(value, dict) else None
        flat |= {section: value} if inner is None else {f"{section}{separator}{k}": v for k, v in inner.items()}
    return flat
