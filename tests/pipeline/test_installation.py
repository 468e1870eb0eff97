"""The installed `fitless` command, and the conda environment."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
import xarray as xr
import yaml
from packaging.requirements import Requirement

from fitless import cli
from support import ROOT, TINY_CONFIG, Checkout, load_result, make_sine_config, merge_configs

SINE_ONLY_CONFIG = merge_configs(
    TINY_CONFIG, make_sine_config(double_descent=None), {"studies": {"circle": None}}
)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_command_runs_the_packaged_workflow_in_an_empty_directory(source, built, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    site, directory = tmp_path / "site", tmp_path / "empty directory"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, package], check=True)
    directory.mkdir()
    (directory / "config.yaml").write_text(yaml.safe_dump(SINE_ONLY_CONFIG))
    output = subprocess.check_output(
        [site / "bin/fitless", "--cores", "2", "data/results/sine/l2.nc", "figures/claims.csv"],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(site)},
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert str(site / "fitless/project/profiles/default") in output
    xr.testing.assert_identical(
        load_result(directory, "sine/l2"), load_result(built.directory, "sine/l2")
    )
    version = subprocess.check_output(
        [site / "bin/fitless", "--version"], env=os.environ | {"PYTHONPATH": str(site)}, text=True
    )
    assert (site / f"fitless-{version.split()[1]}.dist-info").is_dir()
    assert {"page.css", "paper.mplstyle"} < {path.name for path in site.rglob("*")}


@pytest.mark.parametrize("option", ["--version", "--help"])
def test_the_command_describes_itself_and_not_snakemake(option, monkeypatch, capsys):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    monkeypatch.setattr(sys, "argv", ["fitless", option])
    monkeypatch.delattr(os, "execv")
    cli.main()
    expected = {"--version": f"fitless {version}\n", "--help": "usage: fitless "}[option]
    assert capsys.readouterr().out.startswith(expected)


def test_the_pins_satisfy_the_package():
    lines = (ROOT / "envs/requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["slurm"]
    ):
        assert pins[requirement.name] in requirement.specifier


def test_every_file_requires_the_same_python():
    version = (ROOT / ".python-version").read_text().strip()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["project"]["requires-python"] == f">={version}"
    assert project["tool"]["mypy"]["python_version"] == version
    assert project["tool"]["ruff"]["target-version"] == f"py{version.replace('.', '')}"
    assert f"python={version}\n" in (ROOT / "envs/environment.yaml").read_text()
    assert f"< ({version.replace('.', ', ')})" in (ROOT / "envs/run").read_text()


@pytest.mark.parametrize("index_url", ["", "https://download.pytorch.org/whl/cpu"])
def test_envs_run_announces_the_download_before_it_starts(index_url, tmp_path):
    shutil.copytree(ROOT / "envs", tmp_path / "envs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    python = tmp_path / "python"  # passes the version check, and fails to create the venv
    python.write_text('#!/bin/sh\n[ "$1" = -c ]\n')
    python.chmod(0o755)
    variables = {"PYTHON": str(python), "PIP_INDEX_URL": "", "PIP_EXTRA_INDEX_URL": index_url}
    process = subprocess.run(
        [tmp_path / "envs/run", "true"], env=os.environ | variables, capture_output=True, text=True
    )
    assert f"envs/requirements.txt into {tmp_path}/.venv" in process.stderr
    assert ("export PIP_EXTRA_INDEX_URL=" in process.stderr) == (not index_url)


def test_a_container_gets_the_pins(tmp_path):
    checkout = Checkout(tmp_path / "project")
    # Snakemake queries conda's version and info, although it creates no environment here.
    conda = tmp_path / "conda"
    conda_info = json.dumps({"conda_prefix": str(tmp_path), "platform": "linux-64", "get": {}})
    conda.write_text(f"#!/bin/sh\n[ $1 = --version ] && echo conda 99.0.0 || echo '{conda_info}'\n")
    conda.chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    (copied,) = re.findall(
        r"(?m)^COPY (\S+)", checkout.run_snakemake("--containerize", variables=path)
    )
    container_pins = yaml.safe_load((checkout / copied).read_text())["dependencies"][-1]["pip"]
    pins = (ROOT / "envs/requirements.txt").read_text().splitlines()
    assert container_pins == [line for line in pins if not line.startswith("#")]


@pytest.mark.skipif(
    not (os.environ.get("FITLESS_TEST_CONDA") and shutil.which("conda")),
    reason="installs a second torch; needs conda and FITLESS_TEST_CONDA=1",
)
def test_jobs_run_in_the_conda_environment(built, tmp_path):
    checkout = Checkout(tmp_path / "conda")
    checkout.run_snakemake("data/results/sine/l2.nc", "--sdm", "conda")
    assert "Activating conda environment" in checkout.read_log()
    xr.testing.assert_allclose(
        load_result(checkout.directory, "sine/l2"), load_result(built.directory, "sine/l2")
    )
