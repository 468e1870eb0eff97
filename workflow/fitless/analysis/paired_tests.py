"""Test each method against its baseline, and rank the methods of a group."""

from dataclasses import dataclass

import numpy as np

from fitless.analysis import intervals
from fitless.analysis.intervals import RatioEstimate, Verdict
from fitless.analysis.method_scores import ScoredMethod, get_mean_pseudocount
from fitless.analysis.records import (
    ComparisonGroup,
    Contrast,
    EquivalenceStatus,
    GroupType,
    Ranking,
    ResultMetadata,
)
from fitless.core.enums import MetricType, Sampling

#: A replicate is a tie if its absolute log ratio is at most this, which is rounding error.
TIE_TOLERANCE = 1e-6


def _has_identical_errors(method: ScoredMethod, baseline: ScoredMethod) -> bool:
    """Return whether all metrics are equal on all splits. A diverged network's NaN never is."""
    return all(
        np.array_equal(errors, baseline.errors[metric][split])
        for metric, errors_by_split in method.errors.items()
        for split, errors in errors_by_split.items()
    )


@dataclass
class PairedTest:
    """A test of the ratio of two methods' test errors, paired by replicate."""

    metadata: ResultMetadata
    replicate_count: int
    #: Whether ratios of the loss are reported as ratios of its square root.
    report_root_loss: bool
    #: The level of a single test, after the Bonferroni correction.
    significance_level: float

    @property
    def is_by_example(self) -> bool:
        """Whether replicates share test examples: a fixed test set, or cross-validation folds."""
        return self.metadata.sampling is Sampling.TEST_SET or self.metadata.folds > 0

    def describe_estimator(self) -> str:
        if self.is_by_example:
            return "the ratio of the mean test errors"
        if (
            not self.metadata.overlap
            and self.replicate_count in intervals.WILCOXON_REPLICATE_COUNTS
        ):
            return "the Hodges-Lehmann estimate of the paired test error ratios"
        return "the geometric mean of the paired test error ratios"

    def compare_group(
        self,
        group_type: GroupType,
        baseline: ScoredMethod,
        methods: list[ScoredMethod],
        metrics: list[MetricType],
    ) -> ComparisonGroup:
        """Test and rank `methods`, and set `reference` and `contrasts` in their records."""
        records = [method.record for method in methods]
        for method, record in zip(methods, records, strict=True):
            record.reference = baseline.record.key
            record.contrasts = {m: self.compute_contrast(method, baseline, m) for m in metrics}
        rankings = {metric: self._rank_methods([baseline, *methods], metric) for metric in metrics}
        return ComparisonGroup(
            question=group_type,
            level="" if group_type is GroupType.LEVELS else baseline.record.level,
            reference=baseline.record.key,
            rows=[record.key for record in records],
            standings=rankings,
        )

    def compute_contrast(
        self, method: ScoredMethod, baseline: ScoredMethod, metric: MetricType
    ) -> Contrast:
        """Return the verdict on `method`, with its ratio, mean difference, wins and ties."""
        ratio = self.estimate_ratio(method, baseline, metric)
        log_ratios = intervals.compute_log_ratios(
            self._get_smoothed_errors(method, metric), self._get_smoothed_errors(baseline, metric)
        )
        scores, baseline_scores = (m.record.scores[metric]["test"].each for m in (method, baseline))
        differences = np.subtract(scores, baseline_scores)
        contrast = Contrast(
            ratio=ratio.interval,
            difference=intervals.compute_t_interval(differences, self.metadata.overlap),
            verdict=intervals.classify_ratio(ratio.interval),
            irreducible_fraction=ratio.irreducible_fraction,
            wins=int(np.sum(log_ratios < -TIE_TOLERANCE)),
            ties=int(np.sum(np.abs(log_ratios) <= TIE_TOLERANCE)),
        )
        if baseline.record.diverged and not method.record.diverged:
            contrast.verdict = Verdict.BASELINE_DIVERGED
        elif _has_identical_errors(method, baseline):
            contrast.verdict, contrast.ratio = Verdict.NO_EFFECT, intervals.Interval(1, 1, 1)
        if contrast.verdict is Verdict.NO_DIFFERENCE:
            if intervals.is_equivalent(ratio.interval):
                contrast.evidence = EquivalenceStatus.EQUIVALENT
            else:
                contrast.evidence = EquivalenceStatus.INCONCLUSIVE
                contrast.more_draws = intervals.estimate_additional_replicates(
                    ratio, self.replicate_count, self.significance_level
                )
        return contrast

    def estimate_ratio(
        self, method: ScoredMethod, baseline: ScoredMethod, metric: MetricType
    ) -> RatioEstimate:
        if method.record.diverged or baseline.record.diverged:
            return RatioEstimate(intervals.NAN_INTERVAL)
        errors, baseline_errors = (self._get_smoothed_errors(m, metric) for m in (method, baseline))
        has_fixed_test_set = self.metadata.sampling is Sampling.TEST_SET
        if self.is_by_example:
            ratio = intervals.estimate_ratio_by_example(
                method.per_example_errors[metric],
                baseline.per_example_errors[metric],
                variance_inflation=1 if has_fixed_test_set else intervals.FOLD_VARIANCE_INFLATION,
                pseudocount=self.metadata.get_pseudocount(metric),
                significance_level=self.significance_level,
            )
        else:
            ratio = intervals.estimate_ratio_by_replicate(
                errors, baseline_errors, self.metadata.overlap, self.significance_level
            )
        # In a fixed test set, a few outlying examples would shift all replicates in one direction.
        if not has_fixed_test_set:
            clamped = intervals.clamp_to_observed_ratios(ratio.interval, errors, baseline_errors)
            ratio = ratio._replace(interval=clamped)
        return ratio.take_root() if self.report_root_loss and metric is MetricType.LOSS else ratio

    def is_tied(self, first: ScoredMethod, second: ScoredMethod, metric: MetricType) -> bool:
        """Return whether the two methods do not differ significantly by `metric`."""
        ratio = self.estimate_ratio(first, second, metric)
        return intervals.classify_ratio(ratio.interval) is Verdict.NO_DIFFERENCE

    def _get_smoothed_errors(self, method: ScoredMethod, metric: MetricType) -> np.ndarray:
        """Return each replicate's test error plus the pseudocount."""
        return method.errors[metric]["test"] + get_mean_pseudocount(metric, self.metadata)

    def _rank_methods(self, methods: list[ScoredMethod], metric: MetricType) -> Ranking:
        """Sort by the ratio to the first method that did not diverge, normally the baseline."""
        finite = [method for method in methods if not method.record.diverged]
        diverged = [method for method in methods if method.record.diverged]
        ranked = sorted(
            finite, key=lambda m: self.estimate_ratio(m, finite[0], metric).interval.estimate
        )
        tied = [m.record.key for m in ranked[1:] if self.is_tied(m, ranked[0], metric)]
        return Ranking(order=[method.record.key for method in ranked + diverged], tied=tied)
