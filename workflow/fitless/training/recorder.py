"""The variables of a run: learning curves during training, and results at its end."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from fitless.core.enums import DatasetCapability, MetricType, Sampling
from fitless.models.parameters import BestCheckpoint, StackedParameters
from fitless.storage.netcdf import Variable, make_variable
from fitless.training.metadata import BEST_STEP_PREFIX
from fitless.training.metrics import Outputs, Scores
from fitless.training.output_validation import EXAMPLE_COUNT, validate_outputs
from fitless.training.probes import record_probes
from fitless.training.serialization import serialize_networks
from fitless.training.trainer import Trainer

# A replicate above either limit has diverged. The loss is relative to the mean squared target,
# where that exceeds 1.
DIVERGED_LOSS, DIVERGED_WEIGHT = 1e6, 1e4
#: Under Adam, a weight that a penalty has zeroed oscillates by about the learning rate.
SPARSITY_THRESHOLD = 0.01
DROPOUT_MASK_COUNT = 200
#: Up to this many examples, a built-in network's curves always use the whole splits.
SMALL_DATASET_SIZE = 3000
#: Each split's fraction of the evaluation budget, and its minimum size. The validation split gets
#: most, since the best step is selected on its curve.
SUBSET_SIZES = {"train": (0.2, 100), "validation": (0.6, 300), "test": (0.2, 100)}


def get_recorded_steps(step_count: int, record_count: int) -> list[int]:
    return np.unique(np.geomspace(1, step_count, record_count).round().astype(int)).tolist()


def compute_subset_sizes(trainer: Trainer, record_count: int) -> dict[str, int]:
    """Return how many examples of each split the curves use, or {} for the whole splits.

    Evaluating an example costs a built-in network a quarter of training on it, and a user's CNN
    half. Either way, the curves get about an eighth of the training time.
    """
    metadata = trainer.task.metadata
    example_count = metadata.epoch_size + 2 * metadata.test_size
    if DatasetCapability.SPLITS not in metadata.traits:  # all replicates have the same sizes
        example_count = sum(rows.shape[1] for rows in trainer.rows.values())
    training_cost = trainer.steps * max(trainer.batch_size, 64)  # a smaller batch is no faster
    if trainer.model.module:
        budget = training_cost // (4 * record_count)
    else:
        budget = training_cost // (2 * record_count)
        if example_count <= SMALL_DATASET_SIZE:
            return {}
    if example_count <= max(budget, sum(minimum for _, minimum in SUBSET_SIZES.values())):
        return {}
    return {
        split: max(round(budget * fraction), minimum)
        for split, (fraction, minimum) in SUBSET_SIZES.items()
        if split in trainer.rows
    }


class Recorder:
    """Call `record_step` at each of `steps`, and then `collect_results`."""

    def __init__(self, trainer: Trainer):
        self.trainer, self.task, self.run = trainer, trainer.task, trainer.task.run
        self.steps = get_recorded_steps(trainer.steps, self.run.training.records)
        self.subset_rows = {
            split: self._sample_rows(split, size)
            for split, size in compute_subset_sizes(trainer, len(self.steps)).items()
        }
        self.curves: dict[str, list[Variable]] = defaultdict(list)
        #: The width of the networks' output, known from the first recorded step.
        self.output_count = 0
        self.grid_fits: list[np.ndarray] = []
        #: Those of each split at the latest recorded step.
        self.scores: dict[str, Scores] = {}
        self.is_stable = torch.ones(len(self.run.seeds), dtype=torch.bool, device=trainer.device)
        #: Only a run without regularizers stores its best recorded step.
        self.best = None
        if "validation" in trainer.rows and not self.run.regularizers:
            self.best = BestCheckpoint(trainer.kept)

    def _sample_rows(self, split: str, count: int) -> Tensor:
        """Return up to `count` rows a replicate, evenly spaced since a file may be sorted."""
        rows = self.task.examples.rows[split]
        subsets = np.full((len(rows), min(count, rows.shape[1])), -1)
        for padded, subset in zip(rows, subsets, strict=True):
            valid = padded[padded >= 0]
            size = min(count, len(valid))
            subset[:size] = valid[np.arange(size) * len(valid) // size]
        return torch.as_tensor(subsets, device=self.trainer.device)

    def _score_splits(
        self, networks: StackedParameters, rows: Mapping[str, Tensor], calibrate: bool = True
    ) -> dict[str, Scores]:
        blocks = {split: self.trainer.evaluate_blocks(networks, rows[split]) for split in rows}
        return self.trainer.scorer.score_splits(blocks, calibrate)

    def record_step(self, step: int) -> None:
        trainer, scorer = self.trainer, self.trainer.scorer
        if not self.curves:
            sample = trainer.evaluate_rows(trainer.kept, trainer.rows["train"][:, :EXAMPLE_COUNT])
            validate_outputs(trainer, sample)
            self.output_count = sample.output.shape[2]
        is_final = step == self.steps[-1] and not self.subset_rows
        calibrate = is_final or bool(self.best and scorer.primary_metric is MetricType.LOSS)
        self.scores = self._score_splits(trainer.kept, self.subset_rows or trainer.rows, calibrate)
        points = _compute_weight_statistics(trainer.kept)
        for split, scores in self.scores.items():
            points |= scorer.compute_curve_points(split, scores)
        for name, point in points.items():
            # Keeping torch's small allocation would pin the megabytes that were freed around it.
            self.curves[name].append(point._replace(values=point.values.copy()))
        if self.best:
            self.best.update_best(step, scorer.compute_selection_metric(self.scores["validation"]))
        if DatasetCapability.CURVE in self.task.metadata.traits and not self.run.regularizers:
            self.grid_fits.append(self._predict_grid())
        self._detect_divergence()

    def _detect_divergence(self) -> None:
        trainer, train = self.trainer, self.scores["train"]
        scale = 1 if trainer.loss.class_count else train.compute_mean("squared_target").clamp(min=1)
        self.is_stable &= train.compute_mean(MetricType.LOSS) < DIVERGED_LOSS * scale
        # A replicate that has stopped early is still updated, but only if its job has others.
        is_bounded = _get_absolute_weights(trainer.networks).amax(1) < DIVERGED_WEIGHT
        self.is_stable &= is_bounded | ~trainer.is_running

    def collect_results(self) -> dict[str, Variable]:
        trainer, run = self.trainer, self.run
        epochs = np.divide(self.steps, trainer.steps_per_epoch)
        diverged = ~self.is_stable.cpu()
        results = {
            "seed": make_variable(
                "seed", run.seeds, "seed of the initial weights and all random streams"
            ),
            "step": make_variable("step", self.steps, "updates taken"),
            "epoch": make_variable("step", epochs, "epochs taken"),
            "diverged": make_variable("seed", diverged, "1 if the loss or the weights diverged"),
        }
        if self.subset_rows:
            results |= self._evaluate_whole_splits()
        for name, points in self.curves.items():
            values = np.stack([point.values for point in points], axis=1).astype(float)
            results[name] = Variable(("seed", "step"), values, points[0].attrs)
        results |= serialize_networks(run.model, trainer.kept.state)
        for get_results in trainer.hooks["results"]:
            for name, (value, description) in get_results().items():
                results[name] = make_variable("seed", value.cpu(), description)

        results |= trainer.scorer.compute_final_metrics(self.scores)
        with trainer.isolate_scoring():
            results |= trainer.scorer.compute_constant_metrics(trainer.rows, self._iter_targets)
        results |= self._copy_from_dataset("unit_validation", "unit_test")
        if self.best:
            results |= self._collect_best_step(self.best)
        if run.predictions:
            results |= self._collect_predictions()
        if "x_grid" in self.task.dataset:
            results |= self._collect_grid_fits()
        return results | record_probes(trainer, trainer.kept)

    def _iter_targets(self, split: str) -> Iterator[Outputs]:
        """Yield the blocks of `split`, with zeros for outputs."""
        for rows in self.trainer.split_into_blocks(self.trainer.rows[split]):
            target, valid_mask = self.trainer.gather_targets(rows)
            output = target.new_zeros(()).expand(*valid_mask.shape, self.output_count)
            yield Outputs(output, target, valid_mask)

    def _evaluate_whole_splits(self) -> dict[str, Variable]:
        """Replace each curve's last point by the whole split's. Return the replaced losses."""
        replaced = {}
        self.scores = self._score_splits(self.trainer.kept, self.trainer.rows)
        for split, scores in self.scores.items():
            description = f"last loss on the subset of the {split} set that its curves use"
            last_loss = self.curves[f"{split}_loss"][-1].values
            replaced[f"subset_{split}_loss"] = make_variable("seed", last_loss, description)
            for name, point in self.trainer.scorer.compute_curve_points(split, scores).items():
                self.curves[name][-1] = point
        return replaced

    def _collect_best_step(self, best: BestCheckpoint) -> dict[str, Variable]:
        scores = self.scores
        if (best.steps != self.steps[-1]).any():
            rows = dict(self.trainer.rows)
            if self.subset_rows:  # the training split is the largest, and no decision uses it
                rows["train"] = self._sample_rows("train", SMALL_DATASET_SIZE)
            scores = self._score_splits(best.networks, rows)
        variables = self.trainer.scorer.compute_final_metrics(scores)
        variables["sparsity"] = _compute_weight_statistics(best.networks)["sparsity"]
        variables["step"] = make_variable("seed", best.steps.cpu(), "updates taken")
        variables |= serialize_networks(self.run.model, best.networks.state)
        variables |= record_probes(self.trainer, best.networks)
        results = {}
        for name, (dims, values, attrs) in variables.items():
            long_name = {"long_name": f"at the best recorded step: {attrs['long_name']}"}
            results[BEST_STEP_PREFIX + name] = Variable(dims, values, attrs | long_name)
        return results

    def _collect_predictions(self) -> dict[str, Variable]:
        """Return the predictions and targets that an ensemble of these networks is scored on."""
        results = self._copy_from_dataset("true_validation", "target_mean", "target_scale")
        trainer, positions = self.trainer, self.task.metadata.positions
        for split, indices in trainer.rows.items():
            output = trainer.evaluate_rows(trainer.kept, indices).output
            values = trainer.loss.to_prediction(output).float().squeeze(-1).cpu()
            dims = ["seed", f"{split}_example"]
            if positions:
                values = values.unflatten(1, (-1, positions))
                dims.append("position")
            if values.ndim > len(dims):
                dims.append("class" if self.task.metadata.classes else "output")
            description = f"prediction on the {split} set"
            results[f"{split}_prediction"] = make_variable(" ".join(dims), values, description)

            rows = self.task.examples.rows[split]
            y = self.task.examples.y[rows].astype(float)
            y[rows < 0] = np.nan
            if positions:
                y[y < 0] = np.nan
            dims = ["draw", f"{split}_example", "position" if positions else "target"][: y.ndim]
            targets = make_variable(" ".join(dims), y, f"targets of the {split} set")
            results[f"y_{split}"] = self._index_by_seed(targets)
        return results

    def _collect_grid_fits(self) -> dict[str, Variable]:
        """Return what figures need to plot each network's fit."""
        results = self._copy_from_dataset("x_grid", "true_grid", "x_train", "y_train")
        results["fit"] = make_variable("seed grid", self._predict_grid(), "fit on the grid")
        if self.grid_fits:
            by_step = np.stack(self.grid_fits, axis=1)
            results["fit_by_step"] = make_variable("seed step grid", by_step, "fit at each step")
        if (
            DatasetCapability.CURVE in self.task.metadata.traits
            and "dropout" in self.run.regularizers
        ):
            with self.trainer.hidden_units.enable_hooks():
                fit = np.mean([self._predict_grid() for _ in range(DROPOUT_MASK_COUNT)], axis=0)
            description = f"mean fit over {DROPOUT_MASK_COUNT} masks"
            results["masked_fit"] = make_variable("seed grid", fit, description)
        return results

    def _predict_grid(self) -> np.ndarray:
        """Return one value for each grid point. For classes it is the last one's probability."""
        trainer = self.trainer
        grid = torch.as_tensor(self.task.dataset["x_grid"].values[None], device=trainer.device)
        prediction = trainer.loss.to_prediction(trainer.predict_inputs(trainer.kept, grid))
        return prediction[..., -1].float().cpu().numpy()

    def _copy_from_dataset(self, *names: str) -> dict[str, Variable]:
        dataset = self.task.dataset
        return {name: self._index_by_seed(dataset[name]) for name in names if name in dataset}

    def _index_by_seed(self, source: Variable) -> Variable:
        """Rename the dimension `draw` to `seed`, or drop it where replicates share one sample."""
        dims, values, attrs = source
        if dims[0] != "draw":
            return source
        if self.task.metadata.sampling is Sampling.ONE_SAMPLE:
            return Variable(dims[1:], values[0], attrs)
        return Variable(("seed", *dims[1:]), values, attrs)


def _get_absolute_weights(networks: StackedParameters) -> Tensor:
    weights = networks.weights or networks.parameters.values()
    return torch.cat([tensor.reshape(len(tensor), -1) for tensor in weights], dim=1).abs_()


def _compute_weight_statistics(networks: StackedParameters) -> dict[str, Variable]:
    magnitudes = _get_absolute_weights(networks)
    largest, squares = magnitudes.amax(1), magnitudes.square().sum(1)
    sparsity = (magnitudes < SPARSITY_THRESHOLD).sum(1) / magnitudes.shape[1]
    sparsity_description = f"fraction of weights with a magnitude below {SPARSITY_THRESHOLD}"
    return {
        "largest_weight": make_variable("seed", largest.cpu(), "largest absolute weight"),
        "sum_squared_weights": make_variable("seed", squares.cpu(), "sum of the squared weights"),
        "sparsity": make_variable("seed", sparsity.cpu(), sparsity_description),
    }
