"""Check each sentence that precedes the findings against the errors that cause it."""

import html

import numpy as np
import pytest

from fitless.reporting import summary
from fitless.tabular.report import build_report
from synthetic import make_result, make_table_fields, write_comparison

JITTER = np.linspace(0.9, 1.1, 10)


def write_outputs(directory, results):
    """Return the report, and the text of each format with normalized whitespace."""
    path = write_comparison(directory, results)
    out = {name: directory / name for name in ("md", "csv", "tex", "techniques", "answer", "html")}
    summary.run(out, [path], build_report=build_report)
    texts = {name: " ".join(html.unescape(out[name].read_text()).split()) for name in out}
    return build_report(path), texts


@pytest.mark.parametrize(
    ("errors", "is_flagged"),
    [(0.06 * JITTER, True), (0.0396 * JITTER, True), (0.02 * JITTER, False)],
)
def test_a_baseline_that_does_not_beat_the_constant_is_reported_first(tmp_path, errors, is_flagged):
    fields = {"classes": 3, "notices": ["A notice."]}
    results = [
        make_result("baseline", errors, variables={"constant_test_error": 0.04}, **fields),
        make_result("l2", [errors / 2], **fields),
    ]
    report, texts = write_outputs(tmp_path, results)
    expected = (
        "With no regularization, the model does not beat a constant prediction: its test "
        f"error rate averages {errors.mean():.1%}, and the constant's 4.0%."
    )
    assert report.alerts == [expected] * is_flagged + ["A notice."]
    for name in ("md", "answer", "html"):
        assert all(texts[name].index(text) < texts[name].index("Use ") for text in report.alerts)
        assert "error rate (constant prediction: 4.0%)" in texts[name]
    assert "classification with 3 classes" in texts["html"]
    assert texts["tex"].startswith(f"% {report.alerts[0]}")


@pytest.mark.parametrize(
    ("factor", "expected"), [(1, "no effect on training"), (1 + 1e-9, "equal")]
)
def test_only_bitwise_equal_errors_have_no_effect_on_training(tmp_path, factor, expected):
    results = [make_result("baseline", JITTER), make_result("l2", [JITTER * factor])]
    report, _ = write_outputs(tmp_path, results)
    contrast = report.comparison.rows["l2"].contrasts["loss"]
    assert (contrast.evidence or contrast.verdict) == expected
    assert ("L2 has no effect on training" in " ".join(report.alerts)) == (factor == 1)


def test_the_best_network_of_a_table_can_be_the_unregularized_one(tmp_path):
    errors = {"baseline": JITTER / 4, "l2": [JITTER], "constant": JITTER * 2, "linear": [JITTER]}
    results = [make_result(*item, **make_table_fields([])) for item in errors.items()]
    report, _ = write_outputs(tmp_path, results)
    best = report.comparison.rows["best"]
    assert (report.comparison.recommended, best.winner) == ("best", "baseline")
    assert best.scores["loss"]["test"].each == pytest.approx(np.sqrt(JITTER / 4))


@pytest.mark.parametrize("is_stuck", [True, False])
def test_a_stuck_replicate_is_flagged_and_an_overfitted_one_is_not(tmp_path, is_stuck):
    test, train = np.full(10, 0.1), np.full(10, 0.05)
    test[3], train[3] = 0.7, 0.65 if is_stuck else 0.01
    errors = {"train": train, "validation": test, "test": test}
    report, _ = write_outputs(tmp_path, [make_result("baseline", errors)])
    expected = (
        "With no regularization, seed 3 failed to train: the training mean squared error is at "
        "least 0.650, and the median is 0.0500. The results include all seeds."
    )
    assert report.alerts == [expected] * is_stuck
