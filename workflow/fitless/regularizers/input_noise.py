lazy from torch import Tensor

from fitless.regularizers import Regularizer


class InputNoise(Regularizer):
    title = "Input noise"
    symbol = "σ"
    changes = "Normal noise is added to each input at each step"
    typical = "σ of a few hundredths of the inputs' range"
    cost = "Sampling the noise"
    continuous = True
    static = True

    def augment(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        noise = self.random.draw(lambda rng: rng.standard_normal(x.shape[1:], dtype="float32"))
        return x.add(noise, alpha=self.strength), y
