"""Which jobs Snakemake reruns after each type of change."""

import re
import shutil
import subprocess
import sys

import pytest
import xarray as xr

import forked
from support import ROOT, TINY_CONFIG, Checkout, load_result, make_sine_config, read_directory

SINE_DIRECTORIES = ("sine", "sine/draws")
SINE_RUNS = {
    f"{directory}/{candidate}/seeds-0-1"
    for directory in SINE_DIRECTORIES
    for candidate in ("baseline", "l2=0.001", "l2=0.01")
}
CIRCLE_RUNS = {f"circle/{candidate}/seeds-0-1" for candidate in ("baseline", "l2=0.03")}
FIGURES = {"fig_9_1", "fig_9_2", "fig_9_3", "comparison", "sweeps", "bias_variance", "circle"}
L2_OUTPUTS = {"fig_9_1", "comparison", "sweeps", "bias_variance", "summary", "claims", "index"}


def test_build_ends_with_the_summary_and_the_output_directory(built):
    final_message = built.output.rpartition("jobs done")[2]
    assert "L2 penalty" in final_message
    assert str(built / "figures") in final_message
    for suffix, signature in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        assert (built / f"figures/fig_9_1.{suffix}").read_bytes().startswith(signature)


def test_nothing_runs_when_nothing_changed_or_everything_is_touched(checkout):
    assert checkout.build() == {}
    # Sources last, and inputs after their outputs: the worst case for modification times.
    for name in (".snakemake", "figures", "data/results", "data/runs", "data/datasets", "workflow"):
        for path in (checkout / name).rglob("*"):
            path.touch()
    for name in ("Snakefile", "config.yaml", "data/claims.yaml"):
        (checkout / name).touch()
    assert checkout.build() == {}


def test_adding_removing_and_restoring_a_strength(checkout, built):
    extended = make_sine_config(sweeps={"l2": [0.001, 0.01, 0.02]})
    checkout.write_config(extended)
    gathered = {"sine/l2", "sine/draws/l2", "sine/comparison", "claims"}
    downstream = {"Gathering": gathered, "Rendering": L2_OUTPUTS}
    trained = {"Training": {f"{directory}/l2=0.02/seeds-0-1" for directory in SINE_DIRECTORIES}}
    assert checkout.list_pending_jobs() == trained | downstream
    targets = ["figures/fig_9_1.png", "data/results/sine/draws/l2.nc"]
    checkout.run_snakemake(*targets)
    assert list(load_result(checkout.directory, "sine/l2").strength) == [0.001, 0.01, 0.02]
    checkout.write_config()
    assert checkout.list_pending_jobs() == downstream
    checkout.run_snakemake(*targets)
    assert read_directory(checkout / "figures") == read_directory(built / "figures")
    checkout.write_config(extended)
    assert checkout.list_pending_jobs() == downstream


def test_equivalent_configs_run_nothing(checkout):
    checkout.write_config(make_sine_config(sweeps={"l2": ["1e-2", "1.0e-3"]}))
    assert checkout.build() == {}
    assert checkout.build("--config", "studies={sine: {sweeps: {l2: [1e-3, 0.010]}}}") == {}


def test_more_seeds_train_only_the_new_seed_batches(checkout, built):
    jobs = checkout.build("data/results/sine/l2.nc", "--config", "seeds=4")
    assert jobs["Training"] == {"sine/l2=0.001/seeds-2-3", "sine/l2=0.01/seeds-2-3"}
    first = load_result(checkout.directory, "sine/l2").sel(seed=[0, 1])
    xr.testing.assert_equal(first, load_result(built.directory, "sine/l2"))
    pending = checkout.list_pending_jobs("--config", "seeds=4")["Training"]
    assert pending == {f"{name[:-3]}2-3" for name in CIRCLE_RUNS | {"sine/baseline/seeds-0-1"}}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("reporting/figures/paper.mplstyle", {*FIGURES, "index"}),
        ("reporting/figures/plotting.py", {*FIGURES, "index"}),
        ("article/figures/fig_9_3.py", {"fig_9_3", "index"}),
        ("reporting/page/page.css", {"index", "summary", "claims"}),
        ("core/text.py", {*FIGURES, "summary", "claims", "index"}),
    ],
)
def test_editing_presentation_code_only_rerenders(checkout, path, expected):
    checkout.edit_source(path)
    assert checkout.list_pending_jobs() == {"Rendering": expected}


def test_editing_the_claims_only_rescores_them(checkout):
    checkout.edit_source("../../data/claims.yaml")
    assert checkout.list_pending_jobs() == {
        "Gathering": {"claims"},
        "Rendering": {"claims", "index"},
    }


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("training/trainer.py", SINE_RUNS | CIRCLE_RUNS),
        ("training/optimizers.py", SINE_RUNS | CIRCLE_RUNS),
        ("regularizers/l2.py", {name for name in SINE_RUNS | CIRCLE_RUNS if "l2" in name}),
        ("datasets/circle.py", CIRCLE_RUNS),
    ],
)
def test_editing_code_retrains_the_runs_that_import_it(checkout, path, expected):
    checkout.edit_source(path)
    jobs = checkout.list_pending_jobs()
    assert jobs["Training"] == expected
    assert {"circle", "claims", "index"} <= jobs["Rendering"]
    assert "fig_9_3" not in jobs["Rendering"]


def test_the_launcher_is_part_of_every_job(checkout):
    checkout.edit_source("launch.py")
    jobs = checkout.list_pending_jobs()
    assert jobs["Training"] == SINE_RUNS | CIRCLE_RUNS
    assert jobs["Rendering"] >= FIGURES


@pytest.mark.parametrize(
    "change", [{"data": {"seed": 1}}, {"model": {"hidden": [8]}}, {"training": {"steps": 201}}]
)
def test_a_studys_settings_rebuild_that_study_only(checkout, change):
    checkout.write_config(make_sine_config(**change))
    jobs = checkout.list_pending_jobs()
    assert jobs["Training"] == SINE_RUNS
    assert not [name for names in jobs.values() for name in names if "circle" in name]


def test_deleted_outputs_are_rebuilt_without_training(checkout, built):
    (checkout / "figures/fig_9_3.pdf").unlink()
    assert checkout.build() == {"Rendering": {"fig_9_3", "index"}}
    (checkout / "data/results/circle/l2.nc").unlink()
    shutil.rmtree(checkout / "data/datasets/circle")
    assert checkout.build() == {
        "Gathering": {"circle/l2", "claims"},
        "Rendering": {"circle", "claims", "index"},
    }
    assert read_directory(checkout / "figures") == read_directory(built / "figures")


def test_deleting_a_dataset_retrains_no_completed_run(checkout):
    shutil.rmtree(checkout / "data/datasets")
    checkout.write_config(make_sine_config(sweeps={"l2": [0.001, 0.01, 0.03]}))
    assert checkout.build("data/results/sine/l2.nc")["Training"] == {"sine/l2=0.03/seeds-0-1"}
    assert checkout.list_pending_jobs()["Training"] == {"sine/draws/l2=0.03/seeds-0-1"}


def test_finished_runs_can_be_forced_and_deleted_without_their_datasets(checkout):
    assert (
        checkout.list_pending_jobs("--forcerun", "dataset")["Training"] == SINE_RUNS | CIRCLE_RUNS
    )
    shutil.rmtree(checkout / "data/datasets")
    assert checkout.list_pending_jobs("--forcerun", "train")["Training"] == SINE_RUNS | CIRCLE_RUNS
    checkout.run_snakemake("--delete-all-output")
    assert not checkout.get_run_mtimes()


def test_edits_are_detected_without_snakemake_metadata(checkout):
    shutil.rmtree(checkout / ".snakemake")
    checkout.edit_source("article/figures/fig_9_3.py")
    jobs = checkout.list_pending_jobs()
    assert "fig_9_3" in jobs["Rendering"]
    assert "Training" not in jobs


def test_a_cold_build_on_one_core_in_another_directory_is_identical(built, tmp_path):
    other = Checkout(tmp_path / "other")
    (tmp_path / "output").mkdir()
    # Pages show a build command that depends on whether envs/run exists.
    (tmp_path / "output/envs").symlink_to(other / "envs")
    other.run_snakemake("--cores", "1", "--directory", str(tmp_path / "output"))
    assert read_directory(tmp_path / "output/figures") == read_directory(built / "figures")
    for name in ("sine/baseline", "sine/l2", "sine/double_descent", "circle/l2"):
        xr.testing.assert_identical(
            load_result(tmp_path / "output", name), load_result(built.directory, name)
        )


def test_the_shared_cache_serves_a_second_checkout_and_never_mixes_runs(built, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    environment = {"SNAKEMAKE_OUTPUT_CACHE": str(cache)}

    def build_l2(checkout):
        (checkout / "data/results/sine/l2.nc").unlink(missing_ok=True)
        checkout.run_snakemake("data/results/sine/l2.nc", "--cache", variables=environment)
        output = checkout.read_log()
        trained = output.count("Moving output file")  # logged when a trained run enters the cache
        return trained, len(list(cache.glob("*.nc"))), load_result(checkout.directory, "sine/l2")

    first, second = Checkout(tmp_path / "first"), Checkout(tmp_path / "second")
    assert build_l2(first)[:2] == (2, 2)
    (tmp_path / "new file").touch()  # its mode follows the umask
    assert {path.stat().st_mode for path in cache.glob("*.nc")} == {
        (tmp_path / "new file").stat().st_mode
    }
    trained, entries, fetched = build_l2(second)
    assert (trained, entries) == (0, 2)
    xr.testing.assert_identical(fetched, load_result(built.directory, "sine/l2"))

    next(cache.glob("*.nc")).unlink()  # leaves a dangling symlink
    assert build_l2(second)[:2] == (1, 2)

    second.edit_source("regularizers/l2.py", "self.strength", "9 * self.strength")
    trained, entries, edited = build_l2(second)
    assert (trained, entries) == (2, 4)
    assert (edited.train_loss[..., -1] != fetched.train_loss[..., -1]).all()


def test_a_new_regularizer_is_one_file_and_one_line_of_config(checkout):
    documentation = (ROOT / "docs/own-code.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"class WeightClipping.*?(?=```)", documentation, re.DOTALL)
    example = f"from fitless.regularizers import Regularizer\n{example}"
    (checkout / "workflow/fitless/regularizers/weight_clipping.py").write_text(example)
    checkout.write_config(make_sine_config(sweeps={"weight_clipping": [0.5]}))
    trained = checkout.build("figures/summary.md")["Training"]
    assert trained == {"sine/draws/weight_clipping=0.5/seeds-0-1"}
    largest = load_result(checkout.directory, "sine/draws/weight_clipping").largest_weight.max()
    assert 0.49 < largest < 0.52
    assert "Weight clipping" in (checkout / "figures/summary.md").read_text()


def test_as_a_module_with_a_partial_config_and_a_prefix(built, tmp_path):
    documentation = (ROOT / "docs/cluster.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", documentation, re.DOTALL)
    example = re.sub("config: .*", f"config: {TINY_CONFIG}", example)
    (tmp_path / "fitless").symlink_to(ROOT)
    (tmp_path / "Snakefile").write_text(example)
    (tmp_path / "config.yaml").write_text("something: else")
    target = "regularization/figures/fig_9_2.png"
    command = [sys.executable, "-m", "snakemake", "--cores", "2", target]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / target).read_bytes() == (built / "figures/fig_9_2.png").read_bytes()
    assert not {"data", "figures"} & {path.name for path in tmp_path.iterdir()}
    dry_run = [target, "--cores", "2", "--dry-run"]
    assert "Nothing to be done" in forked.run_snakemake(tmp_path, dry_run)[1]
    (tmp_path / "Snakefile").write_text(
        example.replace("config: {", "config: {'style': 'slides', ")
    )
    assert (
        f"Rendering {target}"
        in forked.run_snakemake(tmp_path, [*dry_run, "--rerun-triggers", "mtime"])[1]
    )
