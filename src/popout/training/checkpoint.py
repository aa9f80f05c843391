"""Checkpoints, with which a killed training run resumes and ends with the same weights."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import nn

from popout.io.tensors import save_tensors

INTERVAL = 60  # The least seconds between two saves, by default.


class Checkpoint:
    """The state of a run, in one `file`. Training `module` must draw its random numbers from `random` alone."""

    def __init__(
        self, file: Path, module: nn.Module, random: np.random.Generator, interval: float | None = None
    ) -> None:
        self._interval = INTERVAL if interval is None else interval
        self._file, self._module, self._random, self._saved = file, module, random, time.monotonic()

    def restore(self, optimiser: torch.optim.Optimizer) -> dict[str, Any] | None:
        """Load the weights and the optimiser's and generator's states. Return the saved `progress`, or None."""
        if not self._file.exists():
            return None
        with safe_open(self._file, "pt") as stored:
            header, state = json.loads(stored.metadata()["popout-checkpoint"]), optimiser.state_dict()
            self._module.load_state_dict({name: stored.get_tensor(name) for name in self._module.state_dict()})
            for number, name in header["moments"]:
                state["state"].setdefault(number, {})[name] = stored.get_tensor(f"{number}/{name}")
        optimiser.load_state_dict(state)
        for parameter, moments in optimiser.state.items():  # a fused step needs them laid out as their parameter is
            moments |= {name: torch.empty_like(parameter).copy_(value) for name, value in moments.items() if value.ndim}
        self._random.bit_generator.state = header["random"]
        return header["progress"]

    def save(self, optimiser: torch.optim.Optimizer, progress: dict[str, Any], last: bool) -> None:
        """Save the run if this is its `last` step, or if the previous save was `interval` seconds ago."""
        if last or time.monotonic() - self._saved >= self._interval:
            state = {} if last else optimiser.state_dict()["state"]
            moments = [(number, name) for number, values in state.items() for name in values]
            tensors = self._module.state_dict() | {f"{number}/{name}": state[number][name] for number, name in moments}
            header = {"progress": progress, "moments": moments, "random": self._random.bit_generator.state}
            save_tensors(tensors, self._file, {"popout-checkpoint": json.dumps(header)})
            self._saved = time.monotonic()
