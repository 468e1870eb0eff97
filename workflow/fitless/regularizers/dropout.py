import numpy as np
lazy from torch import Tensor

from fitless.regularizers import Regularizer


class Dropout(Regularizer):
    title = "Dropout"
    symbol = "p"
    changes = "Hidden units are switched off at random during training"
    typical = "p between 0.1 and 0.5"
    cost = "Slower training"
    limit = 1
    static = True

    def _sample_keep_mask(self, rng: np.random.Generator, count: int) -> np.ndarray:
        # Splitting raw 64-bit words into four uint16 is several times faster than sampling floats.
        numbers = rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count]
        return (numbers >= min(round(self.strength * 2**16), 2**16 - 1)).view(np.uint8)

    def hidden(self, h: Tensor) -> Tensor:
        mask = self.random.like(h, self._sample_keep_mask)
        return h * (mask * (1 / (1 - self.strength)))  # equation 9.8
