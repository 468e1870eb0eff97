"""The results that the docs state match the copies of summary.csv in docs/."""

import pandas as pd

from fitless.core.text import format_percent_change
from support import DEFAULT_CONFIG, ROOT, plan_run_groups

README = (ROOT / "README.md").read_text(encoding="utf-8")
REPRODUCTION = (ROOT / "docs/reproduction.md").read_text(encoding="utf-8")


def read_comparisons(baseline, file="summary.csv"):
    summary = pd.read_csv(ROOT / "docs" / file, index_col="method")
    return summary[summary.reference == baseline].sort_values("ratio")


SINE, ENSEMBLES = read_comparisons("baseline"), read_comparisons("members")
UNSEEN = pd.concat(read_comparisons(name, "summary-unseen.csv") for name in ("baseline", "members"))


def format_table(summary):
    return "\n".join(
        f"| {row.technique} | {row.selected.rstrip('†')} | {format_percent_change(row.ratio)} | "
        f"{format_percent_change(row.ratio_low)} to {format_percent_change(row.ratio_high)} | "
        f"{row.wins:.0f} of {row.seeds} | "
        f"{'not significant' if row.evidence == 'undecided' else row.verdict} |"
        for row in summary.itertuples()
    )


def test_the_summary_copy_matches_the_default_config():
    group = plan_run_groups()["sine/draws"]
    both = pd.concat([SINE, ENSEMBLES])
    assert set(both.index) == {*group.compared_results.values(), "best_step", "ensemble"}
    assert set(both.seeds) == {DEFAULT_CONFIG["draws"]}
    for name, result in group.compared_results.items():
        assert both.strength[result] in group.sweeps[name].strengths


def test_the_tables_match_the_summaries():
    assert format_table(SINE) in README
    assert format_table(ENSEMBLES) in REPRODUCTION


def test_only_the_documented_verdict_changes_on_unseen_data():
    verdicts = pd.concat([SINE, ENSEMBLES]).verdict
    assert [name for name in UNSEEN.index if UNSEEN.verdict[name] != verdicts[name]] == ["ensemble"]
    assert "every verdict repeats except the ensemble's" in " ".join(REPRODUCTION.split())


def test_the_headline_holds_on_both_data_seeds():
    for summary in (SINE, UNSEEN):
        best_methods = summary.loc[["early_stopping", "l2", "adamw"]]
        assert set(best_methods.verdict) == {"better"}
        (gain,) = {5 * round(20 * (1 - ratio)) for ratio in best_methods.ratio}
        assert f"by about {gain}%" in README
        assert summary.index[summary.recommended == 1].tolist() == ["early_stopping"]
