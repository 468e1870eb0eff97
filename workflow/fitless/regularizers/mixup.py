import numpy as np
lazy from torch import Tensor

from fitless.regularizers import Regularizer


class Mixup(Regularizer):
    """Each example is blended with a partner from its batch, with a weight from Beta(α, α)."""

    title = "Mixup"
    symbol = "α"
    changes = "Pairs of examples are blended, inputs and targets alike"
    typical = "α between 0.1 and 0.4"
    cost = "Blending the data"
    continuous = True
    static = True

    def augment(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        steps, batch_size = y.shape[1:3]
        indices = np.tile(np.arange(batch_size)[:, None], (steps, 1, 1))
        partner_indices = self.random.draw(lambda rng: rng.permuted(indices, axis=1))
        weight = self.random.draw(lambda rng: rng.beta(self.strength, self.strength, indices.shape))

        def blend_pairs(values: Tensor) -> Tensor:
            flat = values.reshape(len(values), steps, batch_size, -1)
            partners = flat.gather(2, partner_indices.expand_as(flat))
            return flat.lerp(partners, weight.to(flat.dtype)).view_as(values)

        return blend_pairs(x), blend_pairs(y)
