"""Recommend a method by the one-standard-error rule, on validation errors alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fitless.analysis.intervals import MIN_EFFECT_SIZE, TINY, PerExampleErrors
from fitless.analysis.method_scores import ScoredMethod
from fitless.analysis.paired_tests import PairedTest
from fitless.analysis.records import Recommendation
from fitless.core.enums import MetricType, ResultType


def rank_by_one_standard_error(
    errors: np.ndarray, complexities: Sequence[int], overlap: float = 0
) -> list[int]:
    """Order the methods of `errors`, of shape (method, replicate), with the one to use first.

    That is the simplest method that no other beats by more than the standard error of their paired
    log ratios; the lower error breaks a tie. The others follow by their error. Testing against
    every method, and not only the best, keeps a noisy best method from readmitting a simpler one.
    `overlap` is the `extra_variance` of `compute_t_interval`.
    """
    log_errors, replicate_count = np.log(np.maximum(errors, TINY)), errors.shape[1]
    log_ratios = log_errors[:, None] - log_errors
    variances = log_ratios.var(2, ddof=min(1, replicate_count - 1))
    margins = np.sqrt(variances * (1 / replicate_count + overlap)).clip(min=MIN_EFFECT_SIZE)
    is_beaten = (log_ratios.mean(2) > margins).any(1)
    order = log_errors.mean(1).argsort(kind="stable").tolist()
    selected = min((index for index in order if not is_beaten[index]), key=complexities.__getitem__)
    return [selected, *(index for index in order if index != selected)]


def recommend_method(
    methods: list[ScoredMethod],
    complexities: Sequence[int],
    test: PairedTest,
    metric: MetricType,
) -> Recommendation | None:
    """Select among `methods`, and test the outcome against `methods[0]`, which is the simplest.

    Return None if there is no validation set, or no alternative that has not diverged.
    """
    control = methods[0]
    indices = [index for index, method in enumerate(methods) if not method.record.diverged]
    validations = [validation for index in indices if (validation := methods[index].validation)]
    if not validations or indices == [0]:
        return None

    def rank_methods(excluded_replicate: int | None = None) -> list[ScoredMethod]:
        visible = validations
        if excluded_replicate is not None:
            visible = [errors.exclude_replicate(excluded_replicate) for errors in validations]
        means = np.array([errors.compute_selected_means() for errors in visible])
        order = rank_by_one_standard_error(
            means, [complexities[index] for index in indices], test.metadata.overlap
        )
        return [methods[indices[rank]] for rank in order]

    ranked = rank_methods()
    tested = next(method for method in ranked if method is not control)
    recommendation = Recommendation(
        recommended=ranked[0].record.key,
        tested=tested.record.key,
        baseline=control.record.key,
        contrast=test.compute_contrast(tested, control, metric),
    )
    if ranked[0] is control or control.record.diverged:
        return recommendation
    for method in methods:
        if method.record.kind is ResultType.BEST_STEP and method is not tested:
            recommendation.best_step_contrast = test.compute_contrast(tested, method, metric)
    if test.replicate_count > 1:
        selected = [rank_methods(replicate)[0] for replicate in range(test.replicate_count)]
        if any(method is not tested for method in selected):
            nested = _combine_test_errors(selected, metric)
            recommendation.nested_ratio = test.estimate_ratio(nested, control, metric).interval[0]
    return recommendation


def _combine_test_errors(selected: list[ScoredMethod], metric: MetricType) -> ScoredMethod:
    """Return a method whose replicate i has the test errors of replicate i of `selected[i]`."""
    first = selected[0]
    errors = np.array([method.errors[metric]["test"][i] for i, method in enumerate(selected)])
    per_example_errors = {}
    if metric in first.per_example_errors:
        rows = [method.per_example_errors[metric].errors[i] for i, method in enumerate(selected)]
        group_ids = first.per_example_errors[metric].group_ids
        per_example_errors[metric] = PerExampleErrors(np.array(rows), group_ids)
    return replace(first, errors={metric: {"test": errors}}, per_example_errors=per_example_errors)
