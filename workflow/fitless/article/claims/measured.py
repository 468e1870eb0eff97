"""The measured value of each claim about an experiment, computed from the results alone.

Each function returns values by claim id, and its parameter names select its inputs from `setup` in
the claims file. A chaotic value or a statement has one entry per replicate, and the first is
the article's network. `<id>_found` is the measurement that the statement `<id>` is derived from.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from fitless.analysis.records import ResultMetadata
from fitless.analysis.results import find_argmin, get_final_values, group_members, mask_diverged
from fitless.exact.equations import count_mlp_parameters
from fitless.models import ModelConfig

BOOTSTRAP_COUNT = 2000


def measure_baseline(sine_members: xr.Dataset) -> dict[str, Any]:
    members = sine_members
    metadata = ResultMetadata.model_validate(members.attrs)
    hidden, noise_floor = ModelConfig.model_validate(metadata.model).hidden, metadata.noise_floor
    parameter_count = count_mlp_parameters([1, *hidden, 1])
    train = get_final_values(members, "train_loss")
    validation = get_final_values(members, "validation_loss")
    first_network = members.isel(seed=0)
    best = first_network.isel(step=int(find_argmin(first_network.validation_loss, "step")))
    return {
        "noise_floor": noise_floor,
        "parameters": parameter_count,
        "parameters_per_point": parameter_count > 200 * metadata.epoch_size,
        "hidden_units": sum(hidden),
        "plain_train": train,
        "plain_validation": validation,
        "plain_overfits": train < noise_floor,
        "plain_largest": get_final_values(members, "largest_weight"),
        "plain_squares": get_final_values(members, "sum_squared_weights"),
        "best_step": best.step,
        "best_train": best.train_loss,
        "best_validation": best.validation_loss,
        "stopping_helps": validation > members.validation_loss.min("step"),
        "other_members": np.roll(validation, -1),
    }


def measure_l2(sine_l2: xr.Dataset, sine_baseline: xr.Dataset) -> dict[str, Any]:
    l2, baseline = sine_l2, sine_baseline
    validation, chosen = get_final_values(l2, "validation_loss"), l2.sel(strength=0.003)
    strongest = l2.sel(strength=0.1).isel(seed=0)
    return {
        "l2_best": l2.strength[find_argmin(validation, "strength")] == 0.003,
        "l2_best_found": l2.strength[find_argmin(validation, "strength")],
        "l2_train": get_final_values(chosen, "train_loss"),
        "l2_validation": get_final_values(chosen, "validation_loss"),
        "l2_largest": get_final_values(chosen, "largest_weight"),
        "l2_squares": get_final_values(chosen, "sum_squared_weights"),
        "l2_helps": get_final_values(chosen, "validation_loss")
        < get_final_values(baseline, "validation_loss"),
        "l2_dominates": (validation.sel(strength=slice(0.01, None)).diff("strength") > 0).all(
            "strength"
        ),
        "l2_underfit": [
            get_final_values(strongest, f"{split}_loss") for split in ("train", "validation")
        ],
    }


def measure_ensembles(sine_ensemble: xr.Dataset, sine_members: xr.Dataset) -> dict[str, Any]:
    ensemble, members = sine_ensemble, sine_members
    size = ResultMetadata.model_validate(ensemble.attrs).size
    member_losses = group_members(get_final_values(members, "validation_loss"), size)
    predictions = group_members(mask_diverged(members, "validation_prediction"), size)
    squared_errors = (
        (predictions.mean("member", skipna=False) - members.true_validation) ** 2
    ).values
    by_disagreement = np.take_along_axis(
        squared_errors, predictions.var("member").values.argsort(), axis=1
    )
    quintile_errors = np.array(
        [quintile.mean(1) for quintile in np.array_split(by_disagreement, 5, axis=1)]
    )
    return {
        "members_mean": member_losses.mean("member", skipna=False),
        "ensemble_validation": get_final_values(ensemble, "validation_loss"),
        "member_deviation": ensemble.member_deviation,
        "ensemble_deviation": ensemble.deviation,
        "correlation": ensemble.correlation,
        "disagreement": quintile_errors[-1] > quintile_errors[:-1].max(0),
        "disagreement_found": quintile_errors[-1] / quintile_errors[:-1].mean(0),
    }


def measure_dropout(sine_dropout: xr.Dataset) -> dict[str, Any]:
    result = sine_dropout
    noise_floor = ResultMetadata.model_validate(sine_dropout.attrs).noise_floor
    validation = get_final_values(result, "validation_loss")
    train = get_final_values(result, "train_loss").sel(strength=0.5)
    squared_difference = (mask_diverged(result, "fit") - result.masked_fit) ** 2
    rms_difference = squared_difference.mean("grid", skipna=False) ** 0.5
    rms_difference = rms_difference.max("strength", skipna=False)
    return {
        **{f"dropout_{tenths}": validation.sel(strength=tenths / 10) for tenths in (1, 3, 5)},
        "dropout_train": train,
        "dropout_above_floor": train >= noise_floor,
        "dropout_averages": rms_difference < noise_floor**0.5 / 5,
        "dropout_averages_found": rms_difference,
    }


def measure_double_descent(sine_double_descent: xr.Dataset) -> dict[str, Any]:
    unpenalized, penalized = (
        sine_double_descent.validation_loss.sel(penalty=penalty) for penalty in (0, 0.01)
    )
    median = unpenalized.median("draw")
    units = unpenalized.units.values
    replicate_count = unpenalized.sizes["draw"]
    bootstrap_indices = np.random.default_rng(0).integers(
        replicate_count, size=(BOOTSTRAP_COUNT, replicate_count)
    )
    medians = np.column_stack(
        [median, np.median(unpenalized.values[:, bootstrap_indices], axis=-1)]
    )
    before_peak = medians[: medians[:, 0].argmax() + 1]
    return {
        **{
            f"descent_{unit_count}": median.sel(units=unit_count)
            for unit_count in (2, 8, 19, 60, 1000, 3000)
        },
        "peak_place": units[medians.argmax(0)] + 1,
        "first_minimum": units[before_peak.argmin(0)],
        "second_descent": median.sel(units=3000) < before_peak[:, 0].min(),
        "peak_removed": penalized.sel(units=19) <= penalized.sel(units=[2, 8]).max("units"),
    }


def measure_circle(circle_baseline: xr.Dataset, circle_l2: xr.Dataset) -> dict[str, Any]:
    baseline, l2 = circle_baseline, circle_l2
    model = ModelConfig.model_validate(ResultMetadata.model_validate(baseline.attrs).model)
    return {
        "circle_parameters": count_mlp_parameters([2, *model.hidden, 1]),
        "circle_turn": baseline.epoch[find_argmin(mask_diverged(baseline, "test_loss"), "step")],
        "circle_train": get_final_values(baseline, "train_loss") <= 0.2,
        "circle_test": get_final_values(baseline, "test_loss") > 0.4,
        **{
            f"circle_{name}_{split}": get_final_values(l2, f"{split}_loss").sel(strength=strength)
            for name, strength in (("mild", 0.03), ("strong", 0.3))
            for split in ("train", "test")
        },
    }


MEASUREMENTS: list[Callable[..., dict[str, Any]]] = [
    measure_baseline,
    measure_l2,
    measure_ensembles,
    measure_dropout,
    measure_double_descent,
    measure_circle,
]
