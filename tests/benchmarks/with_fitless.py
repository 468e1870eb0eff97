"""The fitless contenders. Each `time_` function returns its seconds and the final loss."""

import gc
from pathlib import Path

from cases import generate_data
from with_torch import WARMUP_STEPS, read_clock

import plain
from fitless.execution.device import prepare_device
from fitless.training.settings import RunConfig

CUSTOM_CODE_FILE = Path(__file__).parent / "custom_code.py"


def make_case_config(case, replicate_count, device="cpu", metric=None, **overrides):
    """`overrides` are further keys of the config's `training` section."""
    model = {"hidden": list(case.layer_sizes[1:-1]), "kernels": list(case.kernels)}
    if case.custom_model:
        model = {"module": f"{CUSTOM_CODE_FILE}:{case.custom_model}"}
    training = {
        "steps": case.steps,
        "batch_size": case.batch_size,
        "learning_rate": case.learning_rate,
        "optimizer": case.optimizer,
        "loss": "playground" if case.loss == "playground" else "auto",
    }
    if case.optimizer == "adamw":
        training["optimizer"] = f"{CUSTOM_CODE_FILE}:build_adamw"
    strengths = {"l2": case.l2, "dropout": case.dropout}
    return RunConfig(
        seeds=list(range(replicate_count)),
        model=model,
        training=training | overrides,
        regularizers={name: strength for name, strength in strengths.items() if strength},
        metric=metric,
        device=device,
    )


def make_dataset(case, splits=("train",)):
    """Every split holds the same examples."""
    x, y = generate_data(case)
    arrays = {}
    for split in splits:
        arrays[f"x_{split}"], arrays[f"y_{split}"] = x[None], y[None].astype(float)
    return arrays


def build_case_trainer(case, replicate_count, device="cpu"):
    prepare_device(device)
    config = make_case_config(case, replicate_count, device)
    return plain.build_trainer(config, make_dataset(case), case.class_count)


def time_steps(case, replicate_count, device):
    """Time only the training steps, including the preparation of their batches."""
    trainer = build_case_trainer(case, replicate_count, device)
    start, end = (read_clock(device) for _ in trainer.train_until([WARMUP_STEPS, case.steps]))
    seconds = (end - start) * case.steps / (case.steps - WARMUP_STEPS)
    return seconds, trainer.mean_loss(trainer.networks, "train")[0].item()


def time_job(case, replicate_count, device, splits=("train",), records=2, **overrides):
    """Time a job without its file I/O: mode selection, training, guards and evaluation."""
    prepare_device(device)
    config = make_case_config(case, replicate_count, device, records=records, **overrides)
    gc.freeze()  # as the launcher does
    start = read_clock(device)
    result = plain.run_training(config, make_dataset(case, splits), case.class_count)
    return read_clock(device) - start, float(result["train_loss"][0, -1])
