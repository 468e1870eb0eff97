"""The input of pipeline/probe.py. The Snakefile imports this file, so it needs no torch."""

from pathlib import Path

from pydantic import BaseModel

from fitless.training.settings import RunConfig, is_code_reference


class ProbeRequest(BaseModel):
    #: Equal for all runs that share a fingerprint.
    key: str
    run: RunConfig
    #: Of `run` and its user files. Only fingerprints with the same digest are compared.
    code_digest: str
    dataset_path: Path
    #: The cache of the examples taken from `dataset_path`.
    task_path: Path
    #: Where fingerprints are stored, in order of preference.
    reference_directories: list[Path]


def build_probe_config(run: RunConfig) -> RunConfig:
    """Keep the user code of `run` and its arguments, so that most candidates share one call."""
    training = run.training
    minimal_training = type(training)(
        steps=1000,
        learning_rate=0.01,
        optimizer=training.optimizer if is_code_reference(training.optimizer) else "sgd",
        loss=training.loss,
        augment=training.augment,
        precision="float64" if training.precision == "float64" else "float32",
        shuffle=False,
    )
    return RunConfig(
        model=run.model,
        training=minimal_training,
        seeds=[0],
        regularizers={name: run.regularizers[name] for name in run.order},
        definitions=run.definitions,
        order=run.order,
        metric=run.metric if is_code_reference(run.metric) else None,
    )
