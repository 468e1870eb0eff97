import math
from typing import Any

lazy from torch import Tensor

from fitless.regularizers import Regularizer
lazy from fitless.models.parameters import BestCheckpoint


class EarlyStopping(Regularizer):
    """The strength is the patience: consecutive checks without an improvement.

    A replicate that exhausts it keeps its best checkpoint. Training ends when all of them have.
    """

    title = "Early stopping"
    symbol = "patience"
    changes = "Training stops when validation stops improving; the best weights are kept"
    typical = "patience of 10 to 100 checks"
    cost = "Regular validation; fewer steps"
    whole_number = True
    needs = ("validation",)
    checks = True
    static = True

    def __init__(self, *args: Any):
        super().__init__(*args)
        trainer = self.trainer
        self.interval = round(trainer.training.check_every * trainer.steps_per_epoch)
        self.best = BestCheckpoint(trainer.kept)
        self.best.update_best(0, trainer.watched(self.best.source))
        trainer.kept = self.best.networks
        self.last_steps = self.best.steps.clone()
        self.is_running = trainer.is_running

    def should_stop(self, step: int) -> bool:
        if step % self.interval and step < self.trainer.steps:
            return False
        values = self.trainer.watched(self.best.source)
        self.best.update_best(step, values.where(self.is_running, math.inf))
        self.last_steps.masked_fill_(self.is_running, step)
        self.is_running &= step - self.best.steps < self.strength * self.interval
        return not self.is_running.any()

    def results(self) -> dict[str, tuple[Tensor, str]]:
        return {
            "best_step": (self.best.steps, "step whose weights were restored"),
            "last_step": (self.last_steps, "step at which training stopped"),
        }
