"""Run the code blocks of docs/walkthrough.md, with shortened training."""

import re
import runpy

import numpy as np
import torch
import yaml

from fitless.analysis.comparison_file import read_comparison
from support import ROOT, build_in_process

PAGE = (ROOT / "docs/walkthrough.md").read_text(encoding="utf-8")


def test_the_walkthrough_produces_a_table_and_a_trained_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(text, encoding="utf-8")
    runpy.run_path("prepare.py")
    config = yaml.safe_load((tmp_path / "config.yaml").read_text(encoding="utf-8"))
    study = config["studies"]["digits"]
    study["training"] |= {"epochs": 1, "warmup": 2, "records": 2, "learning_rate": [0.001, 0.03]}
    study["sweeps"] = {
        name: sweep[-1:] if name != "wider" else sweep for name, sweep in study["sweeps"].items()
    }
    (tmp_path / "config.yaml").unlink()
    build_in_process(tmp_path, config, {"seeds": 2}, targets=["figures/digits/summary.tex"])

    assert "tab:summary-digits-errors" in (tmp_path / "figures/digits/summary.tex").read_text()
    methods = read_comparison(tmp_path / "data/results/digits/comparison.nc").rows
    assert methods["label_smoothing"].config == {
        "training": {"learning_rate": 0.03},
        "sweeps": {"label_smoothing": [0.3]},
    }
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[-1], namespace := {})
    digits = np.load("digits.npz")
    predictions = namespace["network"](torch.tensor(digits["x"])).argmax(1).numpy()
    assert (predictions == digits["y"]).mean() > 0.8
