from fitless.regularizers import Regularizer


class DecoupledWeightDecay(Regularizer):
    """The strength is `weight_decay` of `torch.optim.AdamW`, applied to the weights only."""

    title = "AdamW weight decay"
    symbol = "decay"
    changes = "Each step shrinks the weights, decoupled from Adam's rescaling"
    typical = "decay between 0.01 and 1"
    static = True

    def before_update(self) -> None:
        for weights, rate_ratio in self.trainer.list_updated_weights():
            self.trainer.rate.descend(weights, weights, self.strength * rate_ratio)  # equation 9.3
