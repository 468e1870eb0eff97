"""Saving, restoring and seeding random generators.

The global generators are those of Python, NumPy and, once it has been imported, torch.
"""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def get_generator_state(generator: Any) -> Any:
    """`generator` is Python's, NumPy's or torch's, or the module `random` or `numpy.random`."""
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def _get_torch_generators() -> list[Any]:
    """CUDA's generators are included from the time that CUDA is initialized."""
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []


class RngState:
    """The state of the global generators at the time of construction."""

    def __init__(self) -> None:
        self._host = {module: get_generator_state(module) for module in (random, np.random)}
        self._torch = [(g, get_generator_state(g)) for g in _get_torch_generators()]

    def restore_generators(self) -> None:
        for generator, state in (*self._host.items(), *self._torch):
            set_generator_state(generator, state)

    def has_python_or_numpy_advanced(self) -> bool:
        return any(
            pickle.dumps(get_generator_state(module)) != pickle.dumps(state)  # it holds an array
            for module, state in self._host.items()
        )

    def has_advanced(self) -> bool:
        torch_is_unchanged = all(get_generator_state(g).equal(state) for g, state in self._torch)
        return not torch_is_unchanged or self.has_python_or_numpy_advanced()


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed_all(seed)  # deferred until CUDA is initialized


@contextmanager
def preserve_rng_state(seed: int | None = None) -> Iterator[None]:
    """Restore the global generators on exit. With `seed`, also seed them on entry."""
    state = RngState()
    if seed is not None:
        seed_global_generators(seed)
    try:
        yield
    finally:
        state.restore_generators()
