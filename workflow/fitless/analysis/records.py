"""Typed records for the attributes of result files and of comparison.nc.

The field names are the file format, so they cannot be renamed. Comments give the standard terms.
"""

from enum import StrEnum
from typing import Any

from fitless.analysis.axes import Sweep, VariedKey
from fitless.analysis.intervals import Interval, Verdict
from fitless.core.enums import MetricType, ResultType
from fitless.core.fields import Record
from fitless.training.metadata import RunMetadata


class MethodDescription(Record):
    """The text that reports show for a method."""

    title: str
    #: The symbol of the swept hyperparameter, such as λ.
    symbol: str = ""
    #: What the method changes, its typical setting, and its extra cost.
    changes: str = ""
    typical: str = ""
    cost: str = "None"
    #: The (symbol, value) of each setting that the sweep holds fixed.
    fixed: list[tuple[str, Any]] = []


class ResultMetadata(RunMetadata):
    """The attributes of a gathered result."""

    study: str
    name: str
    kind: ResultType
    method: MethodDescription
    sweep: Sweep | None = None
    vary: VariedKey | None = None
    #: The member count of an ensemble, or else 0.
    size: int = 0
    #: A linear model's feature importance: each column's fraction of its outputs' variance,
    #: in descending order.
    reliance: dict[str, float] = {}
    #: The scale of the custom metric: its typical value on the examples where it is nonzero.
    metric_mistake: float = 1

    def get_pseudocount(self, metric: MetricType) -> float:
        """Return the amount added to a split's total error, so that ratios stay finite at zero."""
        if metric is MetricType.LOSS:
            return 0
        half_error = 0.5 / (self.positions or 1)  # an example's error is a mean over its positions
        return half_error if metric is MetricType.ERROR else half_error * self.metric_mistake


class GridEdge(StrEnum):
    SMALLEST = "smallest"
    LARGEST = "largest"


class TunedHyperparameter(Record):
    """A hyperparameter selected on validation data: a strength, a config key or a learning rate."""

    #: A regularizer's name, or a config key such as `training.learning_rate`.
    name: str
    symbol: str
    #: Ascending numbers, or string labels.
    grid: list[float] | list[str]
    #: The best value over all replicates, which is the one to recommend.
    best: float | str
    #: The value that each replicate was scored with: the best on the other replicates. A method
    #: that pools several sweeps omits the replicates that selected another sweep.
    chosen: list[float] | list[str]
    #: Set if `best` is at the edge of a numeric grid, so that the optimum may be outside it.
    edge: GridEdge | None = None


class ConvergenceStatus(StrEnum):
    """The trend of the validation loss at the end of training."""

    OVERFITTED = "overfitted"
    CONVERGED = "converged"
    STILL_IMPROVING = "still improving"
    #: It ends near its minimum, but was well above that shortly before.
    NOT_CONVERGED = "not converged"


class LearningCurves(Record):
    """The median uncalibrated loss over the replicates, at a method's best hyperparameters."""

    steps: list[int]
    train: list[float]
    validation: list[float]
    course: ConvergenceStatus


class SplitScores(Record):
    """A method's values of one metric on one split."""

    #: One value per replicate. NaN where a network diverged.
    each: list[float]
    #: With an uncorrected 95% interval, which no verdict uses.
    mean: Interval


class EquivalenceStatus(StrEnum):
    """Qualifies `Verdict.NO_DIFFERENCE`."""

    #: The ratio's whole interval is within `intervals.EQUIVALENCE_MARGIN` of 1.
    EQUIVALENT = "equal"
    INCONCLUSIVE = "undecided"


class Contrast(Record):
    """The paired test of a method against its baseline, by one metric on the test set."""

    #: The ratio of errors, with a Bonferroni-corrected interval. All NaN if either method
    #: diverged. The bounds are NaN for a single replicate.
    ratio: Interval
    #: The mean of the method's errors minus the baseline's, with an uncorrected 95% interval.
    difference: Interval
    verdict: Verdict
    #: The numbers of replicates in which the method's error is lower, and equal.
    wins: int
    ties: int
    evidence: EquivalenceStatus | None = None
    #: If inconclusive: the estimated number of additional replicates that would be conclusive.
    #: None if no number would be. It sizes a new study, and is no licence to extend this one.
    more_draws: int | None = None
    #: The fraction of the ratio's variance that is due to the finite dataset.
    irreducible_fraction: float = 0


class MethodRecord(Record):
    """One method of a comparison: its selected hyperparameters, scores and verdicts."""

    #: The result's name, followed under `vary` by the level, as in `l2@40`.
    key: str
    result: str
    level: str = ""
    kind: ResultType
    #: A method that pools several sweeps has the `method`, `tuned` and `config` of its `winner`.
    method: MethodDescription
    #: The swept hyperparameter, even if its grid has one value, and then a tuned learning rate.
    tuned: list[TunedHyperparameter] = []
    #: If the method pools several sweeps: the key of the sweep with the best candidate.
    winner: str = ""
    #: The member count, for an ensemble or the mean of its members. Otherwise 0.
    size: int = 0
    sweep: Sweep | None = None
    #: The best hyperparameters, as the config keys of a study.
    config: dict[str, Any] = {}
    #: Whether `load_network` can load its networks.
    has_network: bool = False
    #: The median step of the reported weights, if training stopped early.
    stopped_at: int | None = None
    #: By metric and split. A log loss is measured after temperature scaling.
    scores: dict[MetricType, dict[str, SplitScores]]
    #: By metric: each replicate's test error of the best constant prediction, if runs store it.
    constant_scores: dict[MetricType, list[float]] = {}
    #: The number of replicates with a diverged network.
    diverged: int = 0
    #: The key of its baseline. Empty if the method serves only as a baseline.
    reference: str = ""
    contrasts: dict[MetricType, Contrast] = {}
    learning: LearningCurves | None = None
    #: The mean fraction of weights near zero.
    sparsity: float | None = None
    #: Each class's recall over all test sets. NaN for a class that is in none.
    recalls: list[float] = []


class Ranking(Record):
    """The order of a group's methods, including its baseline, by one metric."""

    #: The method keys from best to worst, followed by those that diverged.
    order: list[str]
    #: The keys of the other methods that do not differ significantly from `order[0]`.
    tied: list[str]


class GroupType(StrEnum):
    """What a `ComparisonGroup` compares."""

    METHODS = "methods"
    ENSEMBLES = "ensembles"
    #: The levels of a varied key, against the first level.
    LEVELS = "levels"
    #: For tabular data: the constant and the best network, against the linear model.
    MODEL_FAMILIES = "finalists"


class ComparisonGroup(Record):
    """Methods that are tested against one baseline. Each group is one table of the summary."""

    question: GroupType
    #: The level of the varied key that all its methods share. Empty if there is none.
    level: str = ""
    #: The baseline's key.
    reference: str
    #: The keys of the other methods, in the config's order.
    rows: list[str]
    standings: dict[MetricType, Ranking]


class Recommendation(Record):
    """The method that validation selects, and its test evidence by the primary metric."""

    recommended: str
    #: The recommended method, or the best alternative on validation if that is `baseline`.
    tested: str
    #: The simplest of the methods.
    baseline: str
    #: Of `tested` against `baseline`, and against the unregularized networks' best recorded step.
    contrast: Contrast
    best_step_contrast: Contrast | None = None
    #: The ratio to `baseline` if each replicate is scored with the method that is selected without
    #: it and its test examples. That is free of selection bias. None if it is always `tested`.
    nested_ratio: float | None = None


class Divergence(Record):
    """A candidate with `count` diverged networks, whether or not it was selected."""

    title: str
    #: The candidate's coordinates, such as its strength.
    place: dict[str, float | str]
    count: int


class Comparison(Record):
    """The complete outcome of a study, as `comparison_file.read_comparison` returns it."""

    #: The metadata of the unregularized result, which describes the whole study.
    facts: ResultMetadata
    #: The seed of each replicate.
    draws: list[int]
    #: The tested metrics. The first is the primary metric, by which hyperparameters are selected.
    measures: list[MetricType]
    #: Each metric's display name, such as "root mean squared error" or "error rate".
    names: dict[MetricType, str]
    #: Whether losses are the square roots of the runs' losses, and so in the target's units.
    rooted: bool
    #: Whether losses were measured after temperature scaling on the validation set.
    calibrated: bool
    #: The family-wise significance level. Model families are a separate family at the same level.
    risk: float
    #: The methods, by key.
    rows: dict[str, MethodRecord]
    #: The groups. The first answers the study's main question.
    lists: list[ComparisonGroup]
    #: The key of the recommended method, or of the baseline if `recommendations` is empty.
    recommended: str
    #: One, or one per level of a varied data key. Empty without a validation set or an alternative.
    recommendations: list[Recommendation] = []
    #: How ratios are estimated, as a noun phrase.
    estimator: str = ""
    divergences: list[Divergence]
    #: Whether any run used a nondeterministic GPU operator.
    nondeterministic: bool = False
    #: For tabular data: the linear model's feature importance.
    reliance: dict[str, float] = {}
