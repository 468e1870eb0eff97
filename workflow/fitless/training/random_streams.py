"""Random numbers for regularizers and shuffling, independent of the device and the seed batch."""

import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fitless.execution.jit.tracer import reject_current_trace
from fitless.execution.runners import Runner
from fitless.execution.vmap import create_host_filled_tensor
from fitless.training.hidden_units import HiddenUnits

#: Takes a generator and a count, and returns that many samples.
Sampler = Callable[[np.random.Generator, int], np.ndarray]


def get_prefetch_steps(elements_per_step: int) -> int:
    """Prefetching amortizes the call overhead, until the prefetched data exceed the cache."""
    return min(max(2**15 // elements_per_step, 1), 256)


class RandomStreams:
    """One NumPy generator for each seed. It implements `regularizers.Random`."""

    def __init__(
        self, purpose: str, seeds: Sequence[int], runner: Runner, hidden_units: HiddenUnits
    ):
        key = zlib.crc32(purpose.encode())
        self._generators = [np.random.default_rng([seed, key]) for seed in seeds]
        self._samples_by_shape: dict[torch.Size, Iterator[Tensor]] = {}
        self._runner, self._hidden_units = runner, hidden_units
        self._device = runner.networks.flat.device

    @property
    def generators(self) -> list[np.random.Generator]:
        reject_current_trace("the code draws from self.random inside the step")
        return self._generators

    def draw(self, sample: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        def draw_stacked() -> Tensor:
            samples = np.stack([sample(rng) for rng in self.generators])
            return torch.from_numpy(samples).to(self._device)

        return self._hidden_units.get_sample(draw_stacked)

    def like(self, h: Tensor, sample: Sampler) -> Tensor:
        samples = self._samples_by_shape.setdefault(h.shape, self._iter_samples(h.shape, sample))
        count, level = len(self._generators), self._runner.vmap_level
        return self._hidden_units.get_sample(
            lambda: create_host_filled_tensor(lambda out: out.copy_(next(samples)), count, h, level)
        )

    def _iter_samples(self, shape: torch.Size, sample: Sampler) -> Iterator[Tensor]:
        steps = get_prefetch_steps(shape.numel())
        while True:
            samples = np.stack([sample(rng, steps * shape.numel()) for rng in self._generators])
            yield from torch.from_numpy(samples).to(self._device).view(-1, steps, *shape).unbind(1)
