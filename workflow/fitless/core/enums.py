"""The enums that several stages share. Their values are stored in files."""

from enum import StrEnum


class DatasetCapability(StrEnum):
    """A property of a data source on which later stages branch. It is stored in `traits`."""

    VALIDATION = "validation"
    CLASSES = "classes"
    TWO_CLASSES = "two_classes"
    #: Whether the targets are classes is unknown until the data are read.
    MAYBE_CLASSES = "maybe_classes"
    #: The source defines one fixed sample, which all seeds share except in a comparison.
    ONE_SAMPLE = "one_sample"
    #: Its replicates are different splits of the same rows.
    SPLITS = "splits"
    #: Predicted probabilities matter, so a classifier's default metric is the log loss.
    RANKED_BY_LOSS = "predicts"
    #: Predictions can be plotted over one input dimension.
    CURVE = "curve"
    #: Predictions can be plotted over two input dimensions.
    PLANE = "plane"
    MIRROR_SYMMETRY = "mirror_symmetry"
    #: The last axis of an input is spatial or temporal.
    SIGNALS = "signals"


class Sampling(StrEnum):
    """How the data differ between replicates."""

    ONE_SAMPLE = "one sample"
    INDEPENDENT_SAMPLES = "draws"
    SPLITS = "splits"
    #: Every replicate is evaluated on the same test set, which the user provides.
    TEST_SET = "test set"


class MetricType(StrEnum):
    """The metric on which methods are tuned and compared. Lower is better."""

    LOSS = "loss"
    ERROR = "error"
    #: A custom metric function.
    METRIC = "metric"


class ResultType(StrEnum):
    """The type of a result, or of a method in a comparison."""

    BASELINE = "plain"
    SWEEP = "sweep"
    #: Unregularized networks trained from a random initialization, in a transfer study.
    SCRATCH = "scratch"
    #: Unregularized networks initialized from another study's weights.
    TRANSFERRED = "transferred"
    BEST_STEP = "best step"
    #: The unregularized networks of the ensembles. As a method, their geometric mean.
    MEMBERS = "members"
    ENSEMBLE = "ensemble"
    CONSTANT = "constant"
    LINEAR = "linear"
    #: The best candidate of all sweeps, which represents networks among a table's model families.
    SEARCH = "search"
