import math

import numpy as np

from fitless.regularizers import Regularizer


class Bagging(Regularizer):
    """The strength is the size of each member's bootstrap sample, relative to the training set."""

    title = "Bagging"
    symbol = "sample fraction"
    changes = "Networks trained on bootstrap samples are averaged"
    typical = "Samples as large as the training set"
    cost = "One training and prediction per member"
    limit = 10
    needs = ("ensembles",)
    averaged = True
    static = True

    def resample(self, rows: list[np.ndarray]) -> list[np.ndarray]:
        return [
            rng.choice(indices, math.ceil(self.strength * len(indices)))
            for indices, rng in zip(rows, self.random.generators, strict=True)
        ]
