"""The scorecard's rules, and the dependence of its verdicts on the results."""

import numpy as np
import pandas as pd
import pytest

from fitless.analysis import results
from fitless.article import scorecard
from fitless.article.claims import job, verdicts
from fitless.core import import_scanner
from support import DEFAULT_CONFIG, build_in_process, make_sine_config


@pytest.fixture(scope="module")
def short_build(tmp_path_factory):
    """The article's claims with a shortened training setup, and the paths of matching results."""
    directory = tmp_path_factory.mktemp("claims")
    sweeps = dict.fromkeys(set(DEFAULT_CONFIG["studies"]["sine"]["sweeps"]) - {"l2", "dropout"})
    config = make_sine_config(data={"test_size": 10}, training={"steps": 20}, sweeps=sweeps)
    config["studies"] |= {"circle": {"training": {"epochs": 4}}, "smoothing": None}
    build_in_process(directory, config, targets=["data/results/claims.nc"])
    article = job.read_article()
    for setup in article["setup"].values():
        if training := setup.get("training"):
            training |= {"epochs": 4} if training["epochs"] else {"steps": 20}
    paths = {
        name: directory / f"data/results/{name.replace('_', '/', 1)}.nc"
        for name in article["setup"]
    }
    return article, paths


def score_claims(short_build, modify=None):
    article, paths = short_build
    datasets = {name: results.load_dataset(path) for name, path in paths.items()}
    if modify:
        modify(datasets)
    return job.score_claims(article, datasets)


def score_build(short_build, modify=None):
    return pd.DataFrame(score_claims(short_build, modify)).set_index("id")


def test_every_claim_is_checked_when_the_config_matches_the_article(short_build):
    claims = score_build(short_build)
    assert claims.index.is_unique
    assert "does not apply" not in set(claims.verdict)
    assert set(claims[claims.section == "Problems"].verdict) == {
        "agrees",
        "holds",
        "counted elsewhere",
    }
    assert set(claims[(claims.section == "6") & (claims.kind != "given")].verdict) == {"agrees"}


def test_corrupting_a_result_changes_its_verdict(short_build):
    def match_article(datasets):
        datasets["sine_dropout"].validation_loss[2, :, -1] = np.linspace(0.088, 0.098, 10)

    def corrupt_results(datasets):
        match_article(datasets)
        datasets["sine_dropout"]["validation_loss"] *= 1.5
        datasets["sine_double_descent"].validation_loss[0] *= 1.02
        datasets["sine_double_descent"].validation_loss.loc[0.01, 19] = 9
        datasets["sine_members"].diverged[3] = 1

    names = ["dropout_3", "descent_3000", "peak_removed"]
    assert list(score_build(short_build, match_article).verdict[names]) == [
        "within the spread",
        "agrees",
        "holds",
    ]
    after = score_build(short_build, corrupt_results).verdict
    assert list(after[names]) == ["outside the spread", "differs", "does not hold"]
    assert after["plain_validation"] == "diverged"


def test_the_scorecard_does_not_apply_to_another_curve(short_build):
    def replace_curve(datasets):
        for dataset in datasets.values():
            dataset.attrs["data"]["curve"] = "mine.py:compute_curve"

    assert score_build(short_build, replace_curve).verdict["plain_train"] == "does not apply"


def test_the_scorecard_does_not_apply_to_another_config(small):
    claims = pd.read_csv(small / "figures/claims.csv", index_col="id")
    assert set(claims.verdict[claims.kind == "chaotic"]) == {"does not apply"}
    assert claims.verdict["best_step"] == claims.verdict["descent_19"] == "does not apply"
    assert "not the article's" in (small / "figures/claims.md").read_text()


@pytest.mark.parametrize(
    ("printed", "value", "verdict"),
    [("0.30", 0.3049, "agrees"), ("0.30", 0.3051, "differs"), ("312", 313, "differs")],
)
def test_exact_rule_compares_to_the_last_printed_digit(printed, value, verdict):
    assert verdicts.check_exact(printed, np.array([value])).verdict == verdict


def test_chaotic_rule_has_95_percent_coverage():
    samples = np.random.default_rng(0).lognormal(-2, 0.1, (3000, 11))
    actual = [verdicts.check_chaotic(f"{row[0]:.6f}", row[1:]).verdict for row in samples]
    assert actual.count("within the spread") / 3000 == pytest.approx(0.95, abs=0.015)


def test_too_wide_an_interval_confirms_no_claim():
    wide = np.geomspace(0.05, 0.35, 10)
    assert verdicts.check_chaotic("0.067", wide).verdict == "too variable to tell"
    assert verdicts.check_chaotic("6.7", wide).verdict == "outside the spread"
    assert verdicts.check_chaotic("0.73", np.linspace(0.6, 0.99, 10), below_one=True).high < 1


def test_peak_location_may_differ_within_bootstrap_variation(short_build):
    def move_peak(datasets):
        datasets["sine_double_descent"].validation_loss.loc[0, 26] = 1e12

    assert score_build(short_build).verdict["peak_place"] == "within the draws' noise"
    assert score_build(short_build, move_peak).verdict["peak_place"] == "differs"


@pytest.mark.parametrize("missing", [None, "sine_l2"])
def test_counts_agree_with_the_listed_claims_and_the_failures(short_build, missing):
    claims = score_claims(short_build, lambda datasets: datasets.pop(missing, None))
    summary = scorecard.build_scorecard(claims)
    listed = pd.DataFrame(summary.claims)
    counts = pd.DataFrame(summary.counts).set_index("Kind").drop(columns="Rule").astype(int).stack()
    assert {(kind, name.lower()): count for (kind, name), count in counts.items() if count} == dict(
        listed.groupby(["Kind", "Outcome"]).size()
    )
    for outcome, count in listed.Outcome.value_counts().items():
        assert f" {count} {outcome}" in summary.headline
    failed = listed[listed.Outcome == "failed"]
    assert set(failed.Kind) == {"exact", "extremum", "chaotic", "statement"}
    for sentence, row in zip(summary.failures, failed.itertuples(), strict=True):
        assert sentence.startswith(f"{row.Claim} (section {row.Section}, {row.Kind}): ")
        assert f"the article says {row.Article}, but " in sentence
        assert ". " not in sentence


def test_a_failed_claim_states_its_measurement(short_build):
    def set_results(datasets):
        descent, l2 = datasets["sine_double_descent"], datasets["sine_l2"]
        descent.validation_loss.loc[0, 60] = 3.25
        descent.validation_loss.loc[0, 26] = 1e12
        l2.validation_loss[:] = 1
        l2.validation_loss.loc[0.003, :2] = l2.validation_loss.loc[0.03, 3:] = 0.5
        datasets["sine_dropout"].validation_loss[-1] = 0.5  # p = 0.5
        datasets["sine_members"].diverged[3] = 1

    failures = "\n".join(scorecard.build_scorecard(score_claims(short_build, set_results)).failures)
    for ending in (
        "2.7, but the result is 3.25.",
        "20, but the measured location is 27, and 0% of the bootstrap resamples give 20.",
        "λ = 0.003, but it holds in 3 of 10 replicates, and the median best λ is 0.03.",
        "0.103, but the 95% prediction interval from 10 replicates is 0.500 to 0.500.",
        "0.157, but networks diverged.",
    ):
        assert f"the article says {ending}" in failures


def test_the_two_statements_about_averaging_can_hold_and_fail(short_build):
    def get_verdicts(sign):
        def set_predictions(datasets):
            members, dropout = datasets["sine_members"], datasets["sine_dropout"]
            noise = np.random.default_rng(0).normal(size=(50, 1)) * np.linspace(0, 0.01, 500)
            bias = np.linspace(0, 1, 500)[::sign]
            members.validation_prediction[:] = members.true_validation.values + bias + noise
            dropout["masked_fit"] = dropout.fit + (0.01 if sign > 0 else 0.2)

        return set(
            score_build(short_build, set_predictions).verdict[["disagreement", "dropout_averages"]]
        )

    assert (get_verdicts(1), get_verdicts(-1)) == ({"holds"}, {"does not hold"})


def test_measurements_do_not_depend_on_the_printed_numbers():
    readers = [
        path for path in import_scanner.PACKAGE.rglob("*.py") if "claims.yaml" in path.read_text()
    ]
    assert [path.name for path in readers] == ["job.py"]
    dependencies, _ = import_scanner.find_dependencies(
        f"fitless.article.claims.{name}" for name in ("measured", "worked")
    )
    assert not dependencies & set(readers)
