"""All that is known of one evaluated model, besides its files."""

import hashlib
from dataclasses import dataclass
from typing import Any

from popout.evaluation.metrics import Metrics


@dataclass(frozen=True)
class Run:
    name: str  # in the registry
    parameters: dict[str, Any]
    origin: dict[str, str]  # the hashes of its data, validation protocol, commit and code; the encoder's precision
    counts: dict[str, int]  # of its data
    figures: dict[str, Metrics]  # by split; the bundled model's as `bundled_SPLIT`
    curves: dict[str, list[tuple[int, float]]]

    def key(self, weights_sha256: str) -> str:
        """Equal for two trials that the registry need hold only once."""
        same = (weights_sha256, self.origin["protocol_sha256"], self.parameters)
        return hashlib.sha256(repr(same).encode()).hexdigest()


def flatten(nested: dict[str, Any], separator: str = ".") -> dict[str, Any]:
    """Sections of values, as `section.name`."""
    flat: dict[str, Any] = {}
    for section, value in nested.items():
        inner = flatten(value, separator) if isinstance(value, dict) else None
        flat |= {section: value} if inner is None else {f"{section}{separator}{k}": v for k, v in inner.items()}
    return flat
