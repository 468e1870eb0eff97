"""The complete studies in the docs, at a small size."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image

from doc_examples import write_example
from fitless.training.stored import load_network
from support import ROOT, build_in_process, load_result


def test_the_language_model_learns_the_words_of_a_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = np.random.default_rng(0).choice(["abc ", "def ", "ghi ", "jkl "], 1500)
    Path("input.txt").write_text("".join(words), encoding="utf-8")
    config = write_example("A character language model") | {"seeds": 2}
    runpy.run_path("prepare.py")
    study = config["studies"]["text"]
    study["model"]["arguments"] = {"vocabulary": 13, "width": 16}
    study["training"] |= {"steps": 60, "batch_size": 4, "learning_rate": 0.02, "records": 2}
    study["sweeps"] = {"label_smoothing": [0.1]}
    build_in_process(tmp_path, config, targets=["data/results/text/comparison.nc"])
    result = load_result(tmp_path, "text/baseline")
    entropy = np.log(4) / 4  # only a word's first letter is random
    assert ((result.final_test_loss > 0.98 * entropy) & (result.final_test_loss < 0.45)).all()
    network = load_network("data/results/text/comparison.nc")
    assert network(torch.zeros(3, 64, dtype=torch.int64)).shape == (3, 64, 13)


def test_fine_tuning_stores_the_head_and_not_the_backbone(tmp_path, monkeypatch):
    pytest.importorskip("timm")
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for label, shape in {"columns": (1, 32, 3), "rows": (32, 1, 3)}.items():
        Path("images", label).mkdir(parents=True)
        for index in range(12):
            stripes = np.broadcast_to(rng.integers(256, size=shape, dtype=np.uint8), (32, 32, 3))
            Image.fromarray(stripes).save(f"images/{label}/{index}.jpg")
    config = write_example("Fine-tuning a pretrained network") | {"seeds": 2}
    runpy.run_path("prepare.py")
    study = config["studies"]["photos"]
    study["training"] |= {"steps": 8, "batch_size": 4, "learning_rate": 0.01, "records": 2}
    study["sweeps"] = {"head_dropout": {"model.arguments.dropout": [0.2]}}
    build_in_process(tmp_path, config, targets=["data/results/photos/comparison.nc"])
    assert load_result(tmp_path, "photos/baseline").final_test_error.mean() < 0.2
    assert sum(path.stat().st_size for path in Path("data/runs").rglob("*.nc")) < 10**7
    network = load_network("data/results/photos/comparison.nc", row="head_dropout")
    with np.load("images.npz") as arrays:
        predicted = network(torch.tensor(arrays["x"]) / 255).argmax(1).numpy()
        assert np.mean(predicted == arrays["y"]) > 0.8


def test_the_custom_code_example_compares_all_its_sweeps(tmp_path):
    page = (ROOT / "docs/own-code.md").read_text(encoding="utf-8")
    files = dict(re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", page))
    (tmp_path / "mine.py").write_text(files["mine.py"], encoding="utf-8")
    config = yaml.safe_load(files["config.yaml"])
    short_runs = {"draws": 2, "studies": {"mine": {"training": {"steps": 2}}}}
    build_in_process(tmp_path, config, short_runs, targets=["figures/mine/summary.csv"])
    summary = pd.read_csv(tmp_path / "figures/mine/summary.csv")
    assert set(summary.method) == {"baseline", "best_step", *config["studies"]["mine"]["sweeps"]}
    assert summary.test.notna().all()
