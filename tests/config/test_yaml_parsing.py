"""Config files and `--config` arguments: scalar types, precedence and invalid files."""

import json
import random

import pytest

from fitless.config import load_config
from fitless.config.yaml_parsing import (
    parse_config_arguments,
    read_config_file,
    repair_parsed_config,
)
from fitless.core.errors import UserError
from fitless.core.yaml_scalars import format_yaml
from forked import run_snakemake
from support import ROOT

#: Column names that YAML 1.1 or Snakemake converts to another type.
COLUMN_NAMES = [
    "1.10",
    "2019_2020",
    "007",
    "1e3",
    "12:30",
    "no",
    "True",
    "nan",
    "NULL",
    "2024-01-31",
]
STUDY = """
data: {source: sine, train_size: 9, validation_size: 9, test_size: 9, noise: 0.1}
training: {steps: 5, learning_rate: 1e-2}
"""


def load_texts(directory, *texts):
    files = [directory / f"{index}.yaml" for index in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text, encoding="utf-8")
    return load_config({}, files)


def format_study(name, *entries):
    return f"studies: {{{name}: {{{', '.join([*STUDY.strip().splitlines(), *entries])}}}}}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1e-5", 1e-5),
        ("-2.5E3", -2500.0),
        ("010", 10),
        ("1_000", 1000),
        ("1:30", "1:30"),
        ("2024-01-31", "2024-01-31"),
        ("'1e-5'", "1e-5"),
        ("!!str 3", "3"),
        ("'null'", "null"),
        ("null", None),
        ("false", False),
        ("no", False),
        ("[1e-1, {0: 1e-2}]", [0.1, {0: 0.01}]),
    ],
)
def test_a_model_argument_has_one_type_wherever_it_is_set(tmp_path, text, expected):
    source = format_study(
        "mine",
        f"model: {{module: m.py:Net, arguments: {{a: {text}}}}}",
        f"sweeps: {{s: {{model.arguments.b: [{text}]}}}}",
        f"vary: {{model.arguments.c: [{text}]}}",
    )
    from_argument = load_config(parse_config_arguments([source.replace(": ", "=", 1)]))
    for config in (load_texts(tmp_path, source), from_argument):
        study = config.studies["mine"]
        actual = study.levels[0].experiment.model.arguments | {"b": study.sweeps["s"].values[0]}
        assert {key: repr(value) for key, value in actual.items()} == dict.fromkeys(
            "abc", repr(expected)
        )


@pytest.mark.parametrize("name", COLUMN_NAMES)
def test_a_column_name_stays_as_written(tmp_path, name):
    arguments = ["table=t.csv", f"target={name}", f"exclude={name}", f"numeric=[{name}, x]"]
    text = "\n".join(argument.replace("=", ": ") for argument in arguments)
    for config in (load_config(parse_config_arguments(arguments)), load_texts(tmp_path, text)):
        (study,) = config.selected_studies.values()
        assert (study.data.target, study.data.exclude) == (name, [name])
        assert set(study.data.numeric) == {name, "x"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: b", "a: b"),
        ("[kg] mass", "[kg] mass"),
        ("a #1", "a #1"),
        (' "[a]" ', "[a]"),
        ("", None),
    ],
)
def test_an_argument_is_yaml_only_after_a_bracket_or_quote(text, expected):
    assert parse_config_arguments([f"target={text}"]) == {"target": expected}


def test_a_leading_zero_is_not_octal(tmp_path):
    assert load_texts(tmp_path, "seeds: 010").seeds == 10


def test_formatted_settings_parse_to_the_same_values(tmp_path):
    rng = random.Random(0)
    strings = ["".join(rng.choices("0189.e-_:x", k=rng.randint(1, 4))) for _ in range(2000)]
    numbers = [rng.choice([1, -3, 2.5]) * 10 ** rng.randint(-20, 20) for _ in range(100)]
    values = [*strings, *numbers, *COLUMN_NAMES, "null", "", None, True]
    config = {"table_defaults": {"sweeps": {"s": {"model.arguments.a": values}}}}
    (tmp_path / "c.yaml").write_text(format_yaml(config))
    assert repr(read_config_file(tmp_path / "c.yaml")) == repr(config)


def test_a_config_without_source_text_gets_its_exponents_converted():
    def make_config(**arguments):
        return {"studies": {"a": {"title": "1e3", "model": {"arguments": arguments}}}}

    repaired = repair_parsed_config(make_config(epsilon="1e-5", version="2", bias="null"))
    assert repaired == make_config(epsilon=1e-5, version="2", bias=None)


def test_json_and_templated_files_are_read(tmp_path):
    assert load_texts(tmp_path, json.dumps({"seeds": 3, "polynomial": None})).polynomial is None
    assert load_texts(tmp_path, "__use_yte__: true\nseeds: ?2 + 5").seeds == 7


@pytest.mark.parametrize(
    "text", ["", "# seeds: 3\n", "---\n", "- seeds: 3\n", "seeds=3\n", "a: \0"]
)
def test_a_file_without_keys_is_rejected(tmp_path, text):
    with pytest.raises(UserError, match=r"0\.yaml (has no top-level keys|is invalid YAML)"):
        load_texts(tmp_path, text)


def test_snakemake_merges_the_sources_in_order_and_keeps_argument_text(tmp_path):
    def run_dry(*arguments, status):
        options = ["-s", str(ROOT / "Snakefile"), "--dry-run", *arguments]
        actual_status, output = run_snakemake(tmp_path, options)
        assert actual_status == status, output
        return output.splitlines()[-1]

    (tmp_path / "config.yaml").write_text("")
    assert run_dry(status=1).startswith("fitless: config.yaml has no top-level keys")
    (tmp_path / "config.yaml").write_text("only: 1.10")
    (tmp_path / "other.yaml").write_text("only: 2.20")
    assert "'1.10'" in run_dry(status=1)
    assert "'2.20'" in run_dry("--configfile", "other.yaml", status=1)
    assert "'3_30'" in run_dry("--configfile", "other.yaml", "--config", "only=3_30", status=1)


@pytest.mark.parametrize("name", ["methods", "sine"])
def test_a_selected_study_does_not_inherit_from_a_built_in_namesake(tmp_path, name):
    def load_study(name, text):
        return load_texts(tmp_path, f"only: {name}", text).studies[name]

    table = "studies: {%s: {data: {table: t.csv, target: y}}}"
    for template in (format_study("%s", "model: {}"), table):
        assert repr(load_study(name, template % name)) == repr(
            load_study("mine", template % "mine")
        )
    changed = load_study(name, f"studies: {{{name}: {{data: {{seed: 5}}}}}}")
    assert changed.data.seed == 5
    assert "dropout" in changed.sweeps
