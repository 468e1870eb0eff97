"""The inputs of training, and which parts of its code come from the user."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor, nn

from fitless import regularizers
from fitless.datasets.metadata import DatasetMetadata, Examples
from fitless.regularizers import Regularizer
from fitless.storage.netcdf import Variable
from fitless.training.progress import ProgressReporter
from fitless.training.settings import RunConfig, is_code_reference

#: Hooks that see one network, and so run under `vmap` in a vectorized mode.
NETWORK_HOOKS = ("hidden", "penalty")
#: Hooks that see the stacked replicates, inside the traced step.
STEP_HOOKS = ("penalty_gradient", "revise_gradient", "before_update", "after_update")
HOOKS = (*NETWORK_HOOKS, *STEP_HOOKS, "resample", "augment", "should_stop", "results")


@dataclass(frozen=True)
class TrainingTask:
    run: RunConfig
    dataset: Mapping[str, Variable]
    examples: Examples
    metadata: DatasetMetadata
    #: Takes a new module, its seed and an example input, and loads pretrained values into it.
    warm_start: Callable[[nn.Module, int, Tensor], None] | None = None
    progress: ProgressReporter = field(default_factory=ProgressReporter)

    def group_replicates(self, vectorized: bool) -> list[list[int]]:
        """Return the indices of the replicates that train at the same time."""
        indices = list(range(len(self.run.seeds)))
        if not vectorized:
            return [[index] for index in indices]
        train_sizes = (self.examples.rows["train"] >= 0).sum(1)
        epoch_size = self.metadata.epoch_size
        if len(train_sizes) == 1 or self.run.training.get_batch_size(epoch_size) < epoch_size:
            return [indices]
        # Full batches can be stacked only if they have the same size.
        return [np.flatnonzero(train_sizes == size).tolist() for size in np.unique(train_sizes)]

    def select_replicates(self, indices: list[int]) -> TrainingTask:
        if len(indices) == len(self.run.seeds):
            return self

        def select_rows(values: np.ndarray) -> np.ndarray:
            is_shared = len(values) == 1
            return values if is_shared else values[indices]

        dataset = dict(self.dataset)
        for name, variable in self.dataset.items():
            if variable.dims[:1] == ("draw",):
                dataset[name] = variable._replace(values=select_rows(variable.values))
        rows = {split: select_rows(values) for split, values in self.examples.rows.items()}
        run = self.run.model_copy(update={"seeds": [self.run.seeds[index] for index in indices]})
        return replace(self, run=run, dataset=dataset, examples=self.examples._replace(rows=rows))

    def load_regularizer_classes(self) -> dict[str, type[Regularizer]]:
        """Return them in hook order: built-in ones by name, then the user's in config order."""
        run = self.run
        names = sorted(run.regularizers.keys() - run.order) + run.order
        return {name: regularizers.load_class(name, run.definitions.get(name)) for name in names}

    def find_unverified_regularizers(self, *hooks: str) -> list[str]:
        """Return those that override any of `hooks`, except built-in ones with `static = True`."""
        return [
            name
            for name, cls in self.load_regularizer_classes().items()
            if name in self.run.definitions or not vars(cls).get("static")
            if any(map(cls.overrides_hook, hooks))
        ]

    @property
    def has_user_code(self) -> bool:
        return bool(self.run.training_code or self.find_unverified_regularizers(*HOOKS))

    @property
    def has_user_code_in_network(self) -> bool:
        has_custom_loss = is_code_reference(self.run.training.loss)
        unverified = self.find_unverified_regularizers(*NETWORK_HOOKS)
        return bool(self.run.model.module or has_custom_loss or unverified)

    @property
    def has_user_code_in_step(self) -> bool:
        return self.has_user_code_in_network or bool(self.find_unverified_regularizers(*STEP_HOOKS))
