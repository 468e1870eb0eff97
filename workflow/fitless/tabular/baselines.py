"""The job that fits a table's baselines: a constant, and a linear model with an L2 penalty.

Their results are stored like a sweep's, and their weights like a network's without hidden layers.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from scipy.special import log_softmax
lazy from scipy.optimize import minimize

from fitless.analysis.records import MethodDescription, ResultMetadata
from fitless.core.enums import ResultType
from fitless.datasets.metadata import read_dataset
from fitless.datasets.splitting import stack_padded
from fitless.storage import netcdf
from fitless.storage.netcdf import Variable, make_variable
from fitless.tabular.encoding import TableEncoder
from fitless.training.metrics import Outputs, Scorer, TargetScaling

PENALTIES = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0]
METHODS = {
    ResultType.CONSTANT: MethodDescription(
        title="Constant", changes="No network: the mean, or the class frequencies"
    ),
    ResultType.LINEAR: MethodDescription(
        title="Linear model", symbol="λ", changes="No network: ridge or logistic regression"
    ),
}
#: Weights of shape (outputs, inputs), and biases of shape (outputs,).
Layer = tuple[np.ndarray, np.ndarray]


def fit_constant(x: np.ndarray, y: np.ndarray, class_count: int) -> Layer:
    """Predict the log class frequencies, or the mean of `y` if `class_count` is 0."""
    if not class_count:
        return np.zeros((1, x.shape[1])), y.mean(keepdims=True)
    # The pseudocount keeps the log loss finite for a class that is absent from the training set.
    counts = np.bincount(y.astype(int), minlength=class_count) + 0.5
    return np.zeros((class_count, x.shape[1])), np.log(counts / counts.sum())


def fit_linear(x: np.ndarray, y: np.ndarray, class_count: int) -> list[Layer]:
    """Minimize the mean loss + λ Σω² for each λ in `PENALTIES`. `class_count` 0 is regression."""
    mean = x.mean(axis=0)
    z = x - mean
    # In the inputs' principal axes, ridge is diagonal and logistic regression is easy to scale.
    axes = np.linalg.eigh(z.T @ z)[1] if len(z) > len(mean) else np.linalg.svd(z.T, False)[0]
    z = z @ axes
    variances = np.einsum("ij,ij->j", z, z) / len(z)
    if class_count:
        layers = list(_fit_logistic_path(z, variances, y, class_count))[::-1]
    else:
        covariances, biases = y[None] @ z / len(z), y.mean(keepdims=True)
        layers = [(covariances / (variances + penalty), biases) for penalty in PENALTIES]
    return [(weights @ axes.T, biases - weights @ axes.T @ mean) for weights, biases in layers]


def _fit_logistic_path(
    z: np.ndarray, variances: np.ndarray, y: np.ndarray, class_count: int
) -> Iterator[Layer]:
    """Yield a fit for each penalty in descending order, warm-started from the previous fit.

    `z` holds the principal components of the inputs, and `variances` their variances.
    """
    seen_classes = np.unique(y).astype(int)
    one_hot = seen_classes[:, None] == y
    # With two classes, the first logit is fixed at zero.
    is_trainable = np.arange(len(seen_classes))[:, None] >= (len(seen_classes) == 2)

    def compute_loss_and_gradient(
        flat: np.ndarray, penalty: float, scale: np.ndarray
    ) -> tuple[float, np.ndarray]:
        parameters = flat.reshape(len(seen_classes), -1) / scale
        biases, weights = parameters[:, :1], parameters[:, 1:]
        log_probabilities = log_softmax(weights @ z.T + biases, axis=0)
        residuals = (np.exp(log_probabilities) - one_hot) / len(z)
        gradient = np.c_[residuals.sum(axis=1), residuals @ z + 2 * penalty * weights]
        loss = -np.vdot(log_probabilities, one_hot) / len(z) + penalty * np.sum(weights**2)
        return loss, (is_trainable * gradient / scale).ravel()

    parameters = np.zeros((len(seen_classes), 1 + z.shape[1]))
    for penalty in reversed(PENALTIES):
        # Precondition with the square roots of the Hessian's diagonal.
        scale = np.sqrt(np.r_[1, variances + 8 * penalty])
        solution = minimize(
            compute_loss_and_gradient,
            (parameters * scale).ravel(),
            args=(penalty, scale),
            method="L-BFGS-B",
            jac=True,
            options={"maxiter": 300, "gtol": 1e-5, "ftol": 1e-8},
        )
        parameters = solution.x.reshape(parameters.shape) / scale
        weights, biases = fit_constant(z, y, class_count)
        weights[seen_classes], biases[seen_classes] = parameters[:, 1:], parameters[:, 0]
        yield weights, biases


def _compute_feature_importance(
    weights: np.ndarray, x: np.ndarray, encoder: TableEncoder
) -> dict[str, float]:
    """Return the variance of each column's contribution to the outputs, normalized to sum to 1."""
    slices = encoder.get_input_slices()
    variances = np.array(
        [(x[:, inputs] @ weights[:, inputs].T).var(axis=0).sum() for inputs in slices.values()]
    )
    return dict(zip(slices, variances / (variances.sum() or 1), strict=True))


def _evaluate_layer(
    layer: Layer, splits: dict[str, tuple[np.ndarray, np.ndarray]], scorer: Scorer
) -> dict[str, Variable]:
    """Score `layer` on each split's (x, y). Return the variables of a run with one replicate."""
    weights, biases = layer
    outputs = {}
    for split, (x, y) in splits.items():
        output = scorer.loss.from_logits(torch.tensor(x @ weights.T + biases))
        target = scorer.loss.encode_targets(torch.tensor(y))
        valid_mask = torch.ones(1, len(y), dtype=torch.bool)
        outputs[split] = Outputs(output[None], target[None], valid_mask)
    variables = scorer.score_fixed_model(outputs)
    variables["weight_0"] = make_variable("seed units_1 units_0", [weights], "weights")
    variables["bias_0"] = make_variable("seed units_1", [biases], "biases")
    for parameter in ("weight", "bias"):
        variables[f"{parameter}_0"].attrs["parameter"] = f"dense.0.{parameter}"
    return variables | {"diverged": make_variable("seed", [False], "never")}


def run(
    out: Path,
    data: list[Path],
    kind: Literal["constant", "linear"],
    loss: str = "auto",
    metric: str | None = None,
) -> None:
    """Fit the baseline `kind` to every replicate of the dataset files `data`.

    Fitting always minimizes squared error or cross-entropy. `loss` and `metric` only set the
    scoring, which is the same as for the study's networks.
    """
    torch.set_num_threads(1)  # results must not depend on the number of cores
    is_linear, seeds = kind == "linear", []
    # For each variable's name, these hold one array per replicate.
    results: dict[str, list[np.ndarray]] = defaultdict(list)
    group_ids: dict[str, list[np.ndarray]] = defaultdict(list)
    importance_sums: Counter[str] = Counter()
    for path in data:
        dataset, examples, metadata = read_dataset(path)
        for index, seed in enumerate(dataset["seed"].values):
            seeds.append(seed)
            splits = {}
            for split, padded_rows in examples.rows.items():
                rows = padded_rows[index][padded_rows[index] >= 0]
                splits[split] = examples.x[rows].astype(float), examples.y[rows].astype(float)
            mean, scale = (dataset[key].values[[index]] for key in ("target_mean", "target_scale"))
            scorer = Scorer(metadata, loss, metric, TargetScaling(mean, scale))
            x, y = splits["train"]
            if is_linear:
                layers = fit_linear(x, y, metadata.classes)
            else:
                layers = [fit_constant(x, y, metadata.classes)]
            fits = [_evaluate_layer(layer, splits, scorer) for layer in layers]
            for name in fits[0]:
                results[name].append(np.concatenate([fit[name].values for fit in fits]))
            for name in dataset.keys() & {"unit_validation", "unit_test"}:
                group_ids[name].append(dataset[name].values[index])
            best_index = np.argmin([fit["final_validation_loss"].values[0] for fit in fits])
            encoder = TableEncoder.model_validate_json(dataset["encoding"].values[index])
            importance_sums.update(_compute_feature_importance(layers[best_index][0], x, encoder))
        del dataset, examples  # free their memory before the next file is read

    variables = {"seed": make_variable("seed", seeds, "seed of the split")}
    for name, arrays in sorted(group_ids.items()):
        dims = f"seed {name.removeprefix('unit_')}_example"
        variables[name] = make_variable(dims, stack_padded(arrays, -1), "the example's group")
    if is_linear:
        variables["strength"] = make_variable("strength", PENALTIES, "λ")
    for name, arrays in results.items():
        values = stack_padded(arrays, np.nan) if name.startswith("each_") else np.array(arrays)
        template = fits[0][name]
        if is_linear:
            sweep_dims = ("strength", *template.dims)
            variables[name] = Variable(sweep_dims, values.swapaxes(0, 1), template.attrs)
        else:
            variables[name] = template._replace(values=values[:, 0])
    method = METHODS[ResultType(kind)]
    result_metadata = ResultMetadata(
        **dict(metadata),
        loss=scorer.loss.type,
        metric=metric or "",
        study=out.parent.name,
        name=kind,
        kind=ResultType(kind),
        method=method,
        reliance={name: total / len(seeds) for name, total in importance_sums.most_common()},
    )
    attributes = netcdf.to_attributes(result_metadata) | {"title": method.title}
    netcdf.write_file(out, variables, attributes)
