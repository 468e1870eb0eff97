"""Two small custom models, against `torch.func`, `torch.compile` and a plain loop."""

from typing import NamedTuple

from timing import ROOT, measure_contender, print_table

from parts.steps import BRIEF_STEPS

REPLICATE_COUNT, STEPS = 10, 10_000


class Entry(NamedTuple):
    """Only `replicate_count` and `steps` are run, and the time is scaled to the full workload."""

    title: str
    contender: str
    replicate_count: int
    steps: int
    root: object = ROOT


ENTRIES = [
    Entry("fitless, with no key set", "fitless job", REPLICATE_COUNT, STEPS),
    Entry("fitless, static: false", "fitless job, not static", REPLICATE_COUNT, 1000),
    Entry("torch.func", "torch.func", REPLICATE_COUNT, 3000),
    Entry("torch.compile", "torch.compile", REPLICATE_COUNT, 3000),
    Entry("plain loop", "plain loop", 1, 3000),
]


CASE_TITLES = {"own": "A residual network", "ordinary": "An MLP with nn.Dropout and AdamW"}


def main(options):
    for case in CASE_TITLES:
        compare_on_case(case, options)


def compare_on_case(case, options):
    entries = list(ENTRIES)
    if options.beside and case == "own":  # older checkouts lack the other case
        entries += [
            Entry("this checkout's replayed step", "fitless", REPLICATE_COUNT, STEPS),
            Entry("the other checkout's", "fitless", REPLICATE_COUNT, STEPS, options.beside),
        ]
    rows, total_seconds = [], []
    for entry in entries:
        steps = BRIEF_STEPS if options.brief else entry.steps
        cost = measure_contender(
            entry.contender, case, entry.replicate_count, steps, root=entry.root
        )
        total_seconds.append(
            cost.startup_seconds + cost.microseconds * REPLICATE_COUNT * STEPS / 1e6
        )
        values = cost.microseconds, total_seconds[-1], total_seconds[-1] / total_seconds[0]
        rows.append([entry.title, *(f"{value:,.1f}" for value in values)])
    header = ["contender", "µs a network-step", "seconds with start-up", "÷ fitless"]
    print_table(f"{CASE_TITLES[case]}, {REPLICATE_COUNT} seeds of {STEPS:,} steps", header, rows)
