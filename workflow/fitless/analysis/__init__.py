"""Statistical comparison of methods. To follow one verdict, read the modules in this order:

1. `gather` stacks runs into one result per sweep, along the axes in `axes`.
2. `comparison` is the job that drives steps 3 to 6. It assigns each method a baseline.
3. `method_scores` gives each method one test error per replicate, at the hyperparameters that
   `hyperparameter_selection` selects on the validation sets.
4. `paired_tests` turns these errors into a ratio to the baseline, a confidence interval and a
   verdict, using the estimators in `intervals`.
5. `recommendation` selects one method on the validation sets, and has it tested in the same way.
6. `comparison_file` stores the outcome as a `records.Comparison`.
7. `reporting.text.ranking` formats that as table rows, and `reporting.summary` writes the tables.

A replicate is one independent repetition of the experiment: a data sample or fold, with a seed.
The result named `axes.BASELINE` holds the unregularized networks, which are the baseline of most
methods. Stored names predate these terms:

    draw, seed      replicate           facts       metadata
    row, technique  method              lists       groups of methods with one baseline
    reference       baseline            question    group type
    measure         metric              standings   rankings
    risk            significance level  course      convergence status
"""
