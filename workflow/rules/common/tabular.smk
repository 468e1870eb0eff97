# Which studies are tables, and what they add to the rules that all studies use.

TABULAR_STUDIES = [name for name, study in CONFIG.studies.items() if study.data.source == "table"]
#: Those that also select among a constant, a linear model and the networks, and save the result.
MODEL_SELECTION_STUDIES = [name for name in TABULAR_STUDIES if not CONFIG.studies[name].varied_key]


def get_comparison_module(study):
    return "tabular.comparison" if study in TABULAR_STUDIES else "analysis.comparison"


def get_report_module(studies):
    """Return the module whose `build_report` handles all of `studies`."""
    return "tabular.report" if set(studies) & set(TABULAR_STUDIES) else "reporting.text.report"


def get_tabular_baselines(study):
    names = ["constant", "linear"] if study in MODEL_SELECTION_STUDIES else []
    return [get_result_path(study, name) for name in names]


def get_tabular_targets(study):
    if study not in MODEL_SELECTION_STUDIES:
        return []
    return [*get_tabular_baselines(study), get_result_path(study, "model")]
