"""The `compare` job for a table: the general comparison, plus the selection of a model family."""

from pathlib import Path

from fitless.analysis import comparison_file
from fitless.analysis.axes import BASELINE
from fitless.analysis.comparison import attach_scores, compare_methods, read_results
from fitless.analysis.intervals import SIGNIFICANCE_LEVEL
from fitless.analysis.method_scores import ScoredMethod, list_candidates, select_and_score
from fitless.analysis.paired_tests import PairedTest
from fitless.analysis.recommendation import recommend_method
from fitless.analysis.records import Comparison, GroupType
from fitless.core.enums import ResultType
from fitless.training.metadata import LossType


def _select_best_network(comparison: Comparison, methods: dict[str, ScoredMethod]) -> ScoredMethod:
    """Pool the unregularized network and all sweeps into one method, free of selection bias."""
    network_types = ResultType.BASELINE, ResultType.SWEEP
    results = [m.best.result for m in methods.values() if m.record.kind in network_types]
    candidates = [candidate for result in results for candidate in list_candidates(result)]
    network = select_and_score(candidates, comparison.measures[0])
    network.record.winner = network.record.key
    network.record.key = network.record.result = "best"
    network.record.kind = ResultType.SEARCH
    attach_scores(network, comparison.rooted, comparison.facts.overlap)
    return network


def _add_model_families(
    comparison: Comparison, constant: ScoredMethod, linear: ScoredMethod, network: ScoredMethod
) -> None:
    """Make the families the first group of `comparison`, and recommend one of them.

    These tests get the whole significance level, independently of the tests among the networks.
    """
    metrics, alternatives = comparison.measures, [constant, network]
    significance_level = comparison.risk / (len(metrics) * len(alternatives))
    test = PairedTest(
        comparison.facts, len(comparison.draws), comparison.rooted, significance_level
    )
    group = test.compare_group(GroupType.MODEL_FAMILIES, linear, alternatives, metrics)
    recommendation = recommend_method([constant, linear, network], range(3), test, metrics[0])
    assert recommendation  # the linear model never diverges
    comparison.rows[network.record.key] = network.record
    comparison.lists.insert(0, group)
    comparison.recommendations = [recommendation]
    comparison.recommended = recommendation.recommended


def run(
    out: Path,
    baseline: Path,
    sweeps: list[Path],
    others: list[Path],
    references: dict[str, str],
    tables: int = 1,
) -> None:
    """`others` includes the constant and linear baselines, unless the study has `vary`.

    The significance level is divided by `tables`, the number of comparisons that share it.
    """
    results = read_results([baseline, *sweeps, *others])
    report_root_loss = results[BASELINE].metadata.loss is LossType.SQUARED_ERROR
    comparison, scored = compare_methods(
        results,
        references,
        SIGNIFICANCE_LEVEL / tables,
        report_root_loss=report_root_loss,
        include_best_step=False,
    )
    if "linear" in results:
        methods = {method.record.key: method for method in scored}
        network = _select_best_network(comparison, methods)
        _add_model_families(comparison, methods["constant"], methods["linear"], network)
        scored.append(network)
        comparison.reliance = results["linear"].metadata.reliance
    comparison_file.write_comparison(out, comparison, scored)
