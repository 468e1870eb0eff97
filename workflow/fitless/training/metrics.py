"""Metrics of a model's outputs, for networks, ensembles and linear models alike."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fitless.core.enums import MetricType, Sampling
from fitless.core.errors import UserError
from fitless.datasets.metadata import DatasetMetadata
from fitless.storage.netcdf import Variable, make_variable
from fitless.training.constant import compute_constant_output, minimize_constant
from fitless.training.losses import MANY_CLASSES, PerExampleFunction, build_loss
from fitless.training.metadata import LossType, get_primary_metric

CALIBRATION_BINS = 10
MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-2, 1e4
#: A custom metric may be this far below zero through rounding.
MIN_METRIC_VALUE = -1e-5


class Outputs(NamedTuple):
    """Outputs and targets of shape (replicates, rows, outputs).

    A row is an example or, with per-position labels, one position of an example.
    """

    output: Tensor
    target: Tensor
    #: Of shape (replicates, rows), and False for padding and for an ignored position.
    valid_mask: Tensor

    def average_rows(self, values: Tensor) -> Tensor:
        """Return each replicate's mean of `values`. It skips padding, but propagates NaN."""
        total = torch.where(self.valid_mask, values, 0).sum(1, dtype=torch.float64)
        return total / self.valid_mask.sum(1)

    def apply_temperature(self, temperature: Tensor) -> Outputs:
        return self._replace(output=self.output / temperature[:, None, None])


class Scores(NamedTuple):
    """The metrics of one split. Unlike its outputs, their size is independent of the classes."""

    #: By name, each example's sum over its valid rows, of shape (replicates, examples).
    sums: dict[str, Tensor]
    #: Each example's number of valid rows.
    counts: Tensor
    #: The divisor of the logits in `sums["scaled_loss"]`, or None if there is no such entry.
    temperature: Tensor | None = None

    def compute_mean(self, name: str) -> Tensor:
        return self.sums[name].sum(1, dtype=torch.float64) / self.counts.sum(1)

    def get_example_values(self, name: str) -> Tensor:
        """Return values whose mean over the examples is `compute_mean`, with NaN for padding."""
        is_valid = self.counts > 0
        mean_count = self.counts.sum(1, dtype=torch.float64) / is_valid.sum(1)
        return (self.sums[name] / mean_count[:, None]).where(is_valid, torch.nan)

    def get_calibrated_name(self, metric_type: MetricType) -> str:
        is_scaled = metric_type is MetricType.LOSS and self.temperature is not None
        return "scaled_loss" if is_scaled else metric_type.value


#: A split in consecutive blocks of examples, since all its logits might not fit in memory.
Blocks = Iterable[Outputs]


class TargetScaling(NamedTuple):
    """Each replicate's standardization of the target: original = standardized × scale + mean."""

    mean: np.ndarray
    scale: np.ndarray


def get_target_scaling(dataset: Mapping[str, Variable]) -> TargetScaling | None:
    if "target_scale" not in dataset:
        return None
    return TargetScaling(dataset["target_mean"].values, dataset["target_scale"].values)


def fit_temperature(outputs: Outputs) -> Tensor:
    """Return, for each replicate, the divisor of its logits that minimizes the log loss.

    The targets are smoothed with a pseudocount of half an error. Otherwise a split without errors
    would drive the temperature to zero, and the first error on new data would cost without bound.
    """
    # With few classes, reductions are far faster when the class axis is not the last.
    logits, target = (tensor.mT.contiguous() for tensor in (outputs.output, outputs.target))
    smoothing = (0.5 / (outputs.valid_mask.sum(1) + 1))[:, None, None].to(logits.dtype)
    target = (1 - smoothing) * target + smoothing * (1 - target) / (target.shape[1] - 1)
    target_logit = (target * logits).sum(1)
    low = logits.new_full((len(logits),), math.log(MIN_TEMPERATURE))
    high = logits.new_full((len(logits),), math.log(MAX_TEMPERATURE))
    for _ in range(20):  # bisection on the sign of the derivative, as the loss is convex in 1/T
        middle = (low + high) / 2
        probabilities = (logits / middle.exp()[:, None, None]).softmax(1)
        derivative = outputs.average_rows((probabilities * logits).sum(1) - target_logit)
        is_overconfident = derivative > 0
        low, high = middle.where(is_overconfident, low), high.where(is_overconfident, middle)
    return ((low + high) / 2).exp()


class Scorer:
    """Computes one study's metrics. `loss` and `metric` are the config's values."""

    def __init__(
        self,
        metadata: DatasetMetadata,
        loss: str,
        metric: str | None,
        scaling: TargetScaling | None = None,
    ):
        self.loss, self.scaling = build_loss(loss, metadata.classes), scaling
        self.positions = metadata.positions
        self.primary_metric = get_primary_metric(metric, metadata)
        #: Where replicates share examples, confidence intervals need per-example values.
        self.stores_examples = metadata.sampling in (Sampling.SPLITS, Sampling.TEST_SET)
        self.metric = None
        if metric and self.primary_metric is MetricType.METRIC:
            self.metric = PerExampleFunction(metric, metadata.classes)

    @property
    def metric_types(self) -> list[MetricType]:
        metric_types = [MetricType.LOSS]
        if self.loss.class_count:
            metric_types.append(MetricType.ERROR)
        if self.metric:
            metric_types.append(MetricType.METRIC)
        return metric_types

    def compute_per_example(self, metric_type: MetricType, outputs: Outputs) -> Tensor:
        output, target = outputs.output, outputs.target
        if metric_type is MetricType.LOSS:
            return self.loss.compute_per_example(output, target)
        if metric_type is MetricType.ERROR:
            is_wrong = self.loss.decode_classes(output) != self.loss.decode_classes(target)
            return is_wrong.to(output.dtype)
        assert self.metric
        if self.scaling:
            mean, scale = (output.new_tensor(values)[:, None, None] for values in self.scaling)
            output, target = output * scale + mean, target * scale + mean
        return self.metric(output, target)

    def describe_metric(self, metric_type: MetricType) -> str:
        if metric_type is MetricType.ERROR:
            return "fraction of examples misclassified"
        if metric_type is MetricType.METRIC and self.metric:
            return self.metric.reference
        return self.loss.type.value

    def to_target_units(self, metric_type: MetricType, values: Tensor) -> np.ndarray:
        """Undo the target's standardization in `values`, whose first axis is the replicate."""
        array = values.cpu().numpy()
        is_squared_error = (
            metric_type is MetricType.LOSS and self.loss.type is LossType.SQUARED_ERROR
        )
        if self.scaling and is_squared_error:
            return (array.T * self.scaling.scale**2).T
        return array

    def _sum_blocks(self, blocks: Blocks, score: Callable[[Outputs], dict[str, Tensor]]) -> Scores:
        """Sum the values that `score` returns for each row over each example's positions."""
        parts = []
        for outputs in blocks:
            values = {name: v.where(outputs.valid_mask, 0) for name, v in score(outputs).items()}
            values["count"] = outputs.valid_mask
            if self.positions:
                shape = -1, self.positions
                values = {name: v.unflatten(1, shape).sum(2) for name, v in values.items()}
            parts.append(values)
            if len(parts) == 8:  # many small tensors would pin the heap memory between them
                parts = [_concatenate_parts(parts)]
        sums = _concatenate_parts(parts)
        return Scores(sums, sums.pop("count"))

    def score_metrics(self, blocks: Blocks, *metric_types: MetricType) -> Scores:
        return self._sum_blocks(
            blocks, lambda outputs: {t: self.compute_per_example(t, outputs) for t in metric_types}
        )

    def score_splits(self, splits: Mapping[str, Blocks], calibrate: bool) -> dict[str, Scores]:
        """With `calibrate`, fit a temperature to the first validation block where one applies."""
        temperature = None
        if calibrate and self.loss.type is LossType.LOG_LOSS and "validation" in splits:
            blocks = iter(splits["validation"])
            temperature = fit_temperature(first_block := next(blocks))
            splits = {**splits, "validation": chain([first_block], blocks)}
        score = partial(self._score_rows, temperature=temperature)
        return {
            split: self._sum_blocks(blocks, score)._replace(temperature=temperature)
            for split, blocks in splits.items()
        }

    def _score_rows(self, outputs: Outputs, temperature: Tensor | None) -> dict[str, Tensor]:
        values: dict[str, Tensor] = {}
        for metric_type in self.metric_types:
            values[metric_type] = self.compute_per_example(metric_type, outputs)
            self._validate_values(metric_type, values[metric_type], outputs)
        if self.metric:
            values["metric_is_nonzero"] = values[MetricType.METRIC] > 0
        if self.loss.type is LossType.LOG_LOSS:
            values |= _score_confidence(outputs)
        if temperature is not None:
            scaled = outputs.apply_temperature(temperature)
            values["scaled_loss"] = self.compute_per_example(MetricType.LOSS, scaled)
        if not self.loss.class_count:
            values["squared_target"] = outputs.target.square().sum(2)
        elif not self.positions:
            values["class"] = self.loss.decode_classes(outputs.target)
            values["predicted_class"] = self.loss.decode_classes(outputs.output)
        return values

    @property
    def selection_types(self) -> list[MetricType]:
        """The metrics that `compute_selection_metric` reads."""
        is_error = self.primary_metric is MetricType.ERROR
        return [MetricType.ERROR, MetricType.LOSS] if is_error else [self.primary_metric]

    def compute_selection_metric(self, scores: Scores) -> Tensor:
        """Return each replicate's primary metric. The loss breaks ties between error rates."""
        values = scores.compute_mean(scores.get_calibrated_name(self.primary_metric))
        if self.primary_metric is MetricType.ERROR:
            values += 1e-9 * scores.compute_mean(MetricType.LOSS)
        return values

    def compute_curve_points(self, split: str, scores: Scores) -> dict[str, Variable]:
        """Return each replicate's next point of each learning curve, without a temperature."""
        points = {}
        for metric_type in self.metric_types:
            mean = self.to_target_units(metric_type, scores.compute_mean(metric_type))
            points[metric_type.value] = mean, self.describe_metric(metric_type)
        if self.loss.type is LossType.LOG_LOSS:
            description = "mean of the correct class's logit minus the largest other logit"
            points["margin"] = scores.compute_mean("margin").cpu().numpy(), description
            errors = [scores.compute_mean(f"bin_{i}").abs() for i in range(CALIBRATION_BINS)]
            calibration = torch.stack(errors).sum(0).cpu().numpy()
            points["calibration"] = calibration, "expected calibration error"
        return {
            f"{split}_{name}": make_variable("seed", values, f"{description}, {split} set")
            for name, (values, description) in points.items()
        }

    def compute_final_metrics(self, splits: dict[str, Scores]) -> dict[str, Variable]:
        """Return the variables that comparisons use, from the scores of whole splits."""
        variables = {}
        for split, scores in splits.items():
            if scores.temperature is not None:
                values = scores.temperature.cpu()
                description = "divisor of the logits, fitted on the validation set"
                variables["temperature"] = make_variable("seed", values, description)
            for metric_type in self.metric_types:
                variables |= self._summarize_metric(metric_type, split, scores)
        if "test" in splits and "class" in splits["test"].sums:
            for name in ("class", "predicted_class"):
                indices = splits["test"].get_example_values(name).float().cpu()
                description = f"{name.replace('_', ' ')} of each test example"
                variables[f"each_test_{name}"] = make_variable(
                    "seed test_example", indices, description
                )
        return variables

    def _summarize_metric(
        self, metric_type: MetricType, split: str, scores: Scores
    ) -> dict[str, Variable]:
        name, label = f"{split}_{metric_type}", self.describe_metric(metric_type)
        key = scores.get_calibrated_name(metric_type)
        if key != metric_type:
            label += " after temperature scaling"
        mean = self.to_target_units(metric_type, scores.compute_mean(key))
        variables = {f"final_{name}": make_variable("seed", mean, f"{label}, whole {split} set")}
        if metric_type is MetricType.METRIC and split == "test":
            nonzero_mean = scores.compute_mean(key) / scores.compute_mean("metric_is_nonzero")
            description = "mean of the metric over the test examples on which it is not zero"
            variables["metric_mistake"] = make_variable("seed", nonzero_mean.cpu(), description)
        if self.stores_examples and split != "train":
            values = self.to_target_units(metric_type, scores.get_example_values(key))
            dims, description = f"seed {split}_example", f"{label}, for each {split} example"
            variables[f"each_{name}"] = make_variable(dims, values.astype(np.float32), description)
        return variables

    def compute_constant_metrics(
        self, splits: Iterable[str], iter_blocks: Callable[[str], Blocks]
    ) -> dict[str, Variable]:
        """Return the metrics of the best constant output for each replicate's training targets.

        Of the outputs in a split's blocks, only the shape matters.
        """
        if "test" not in (splits := list(splits)):
            return {}
        total: Any = 0
        count: Any = 0
        for block in iter_blocks("train"):
            total += block.target.where(block.valid_mask[..., None], 0).sum(1, dtype=torch.float64)
            count += block.valid_mask.sum(1)
        sample = next(iter(iter_blocks("train")))
        initial = compute_constant_output(self.loss, total, count, sample.output.shape[2])
        fitted = initial = initial.to(sample.output)

        def compute_values(metric_type: MetricType, block: Outputs, constant: Tensor) -> Tensor:
            block = block._replace(output=constant.expand_as(block.output))
            return self.compute_per_example(metric_type, block)

        def score_rows(block: Outputs) -> dict[str, Tensor]:
            # The error rate is the majority class's, even under a loss that weights the classes.
            return {
                t: compute_values(t, block, initial if t is MetricType.ERROR else fitted)
                for t in self.metric_types
            }

        if self.loss.type is LossType.CUSTOM:
            fitted = minimize_constant(
                lambda output: sample.average_rows(compute_values(MetricType.LOSS, sample, output)),
                initial,
            )
        variables = {}
        for split in splits:
            scores = self._sum_blocks(iter_blocks(split), score_rows)
            for metric_type in self.metric_types:
                mean = self.to_target_units(metric_type, scores.compute_mean(metric_type))
                label = f"{self.describe_metric(metric_type)} of the best constant, {split} set"
                variables[f"constant_{split}_{metric_type}"] = make_variable("seed", mean, label)
        return variables

    def score_fixed_model(self, splits: dict[str, Outputs]) -> dict[str, Variable]:
        """Return a run's variables for a model without training steps. Its curves are one point."""
        blocks = {split: [outputs] for split, outputs in splits.items()}
        split_scores = self.score_splits(blocks, calibrate=True)
        variables = self.compute_final_metrics(split_scores)
        for split, scores in split_scores.items():
            for name, point in self.compute_curve_points(split, scores).items():
                variables[name] = Variable(("seed", "step"), point.values[:, None], point.attrs)
        return variables | self.compute_constant_metrics(blocks, blocks.__getitem__)

    def _validate_values(self, metric_type: MetricType, values: Tensor, outputs: Outputs) -> None:
        """Comparisons are ratios, so a custom primary metric must be 0 for a perfect output."""
        if metric_type is not self.primary_metric:
            return
        if metric_type is MetricType.METRIC:
            subject, hint = f"metric: {self.describe_metric(metric_type)}", "Use one that is"
        elif metric_type is MetricType.LOSS and self.loss.type is LossType.CUSTOM:
            subject, hint = "training.loss", "Keep it for training, and add a metric: that is"
        else:
            return
        values = values[outputs.valid_mask & (outputs.output.abs() < 1e6).all(-1)]  # not diverged
        if len(invalid := values[~((values >= MIN_METRIC_VALUE) & values.isfinite())]):
            raise UserError(
                f"{subject} gives {invalid[0]:.3g} for an example, but methods are compared by "
                f"ratios. {hint} finite, 0 for a perfect output and higher for a worse."
            )


def _concatenate_parts(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    if len(parts) == 1:
        return parts[0]
    return {name: torch.cat([part[name] for part in parts], 1) for name in parts[0]}


def _score_confidence(outputs: Outputs) -> dict[str, Tensor]:
    """Return each row's margin, and its calibration residual in the bin of its confidence."""
    logits, target = outputs.output, outputs.target
    margin = (logits * target).sum(-1) - logits.masked_fill(target > 0, -torch.inf).amax(-1)
    has_many_classes = logits.shape[-1] >= MANY_CLASSES
    confidence = logits.softmax(2).amax(2) if has_many_classes else logits.mT.softmax(1).amax(1)
    residual = (margin > 0).to(logits.dtype) - confidence
    bins = (confidence * CALIBRATION_BINS).ceil()
    residuals = {f"bin_{i}": residual * (bins == i + 1) for i in range(CALIBRATION_BINS)}
    return {"margin": margin} | residuals
