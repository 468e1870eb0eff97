from fitless.regularizers import Regularizer


class L2(Regularizer):
    title = "L2 penalty"
    symbol = "λ"
    changes = "λ times the sum of squared weights is added to the loss"
    typical = "λ between 1e-5 and 0.1"
    static = True

    def penalty_gradient(self) -> None:
        trainer = self.trainer
        coefficient = 2 * self.strength * trainer.loss.scale  # equation 9.2
        trainer.gradient.flat_weights.add_(trainer.networks.flat_weights, alpha=coefficient)
