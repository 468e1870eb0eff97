import numpy as np
lazy from torch import Tensor

from fitless.regularizers import Regularizer


class Shift(Regularizer):
    """Each example is rotated along its last axis by up to `strength` positions either way."""

    title = "Augmentation by shifts"
    symbol = "positions"
    changes = "Signals are shifted at random, which keeps their class"
    typical = "Any label-preserving transformation"
    cost = "Transforming the data"
    whole_number = True
    needs = ("signals",)
    static = True

    def augment(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        length, max_shift = x.shape[-1], int(self.strength)
        shape = (*x.shape[1:3], *[1] * (x.ndim - 3))  # all rows and channels share an offset

        def sample_indices(rng: np.random.Generator) -> np.ndarray:
            shifts = rng.integers(-max_shift, max_shift, shape, endpoint=True)
            return (np.arange(length) - shifts) % length

        return x.gather(-1, self.random.draw(sample_indices).expand_as(x)), y
