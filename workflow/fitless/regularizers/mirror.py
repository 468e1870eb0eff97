lazy from torch import Tensor

from fitless.regularizers import Regularizer


class Mirror(Regularizer):
    """The sine is invariant under (x, y) → (1 − x, −y). The strength is the fraction mirrored."""

    title = "Augmentation by symmetry"
    symbol = "fraction"
    changes = "Examples are mirrored at random, as the true curve allows"
    typical = "Any label-preserving transformation"
    cost = "Transforming the data"
    limit = 1
    needs = ("mirror_symmetry",)
    static = True

    def augment(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        unchanged = self.random.draw(lambda rng: rng.random(x.shape[1:]) >= self.strength)
        return x.where(unchanged, 1 - x), y.where(unchanged, -y)
