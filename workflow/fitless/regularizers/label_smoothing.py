lazy from torch import Tensor

from fitless.regularizers import Regularizer


class LabelSmoothing(Regularizer):
    title = "Label smoothing"
    symbol = "ε"
    changes = "A fraction ε of each class target is spread over all classes"
    typical = "ε = 0.1"
    limit = 1
    needs = ("cross_entropy",)
    static = True

    def augment(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        total = y.sum(-1, keepdim=True)  # 0 for an ignored position, and otherwise 1
        return x, (1 - self.strength) * y + total * (self.strength / y.shape[-1])
