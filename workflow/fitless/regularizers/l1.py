from fitless.regularizers import Regularizer


class L1(Regularizer):
    title = "L1 penalty"
    symbol = "λ"
    changes = "λ times the sum of absolute weights is added to the loss"
    typical = "λ between 1e-4 and 0.01"
    static = True

    def penalty_gradient(self) -> None:
        trainer = self.trainer
        coefficient = self.strength * trainer.loss.scale
        trainer.gradient.flat_weights.add_(trainer.networks.flat_weights.sign(), alpha=coefficient)
