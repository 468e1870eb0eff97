"""Describe a study's model, data and training, and how to reuse its result."""

import json
from pathlib import Path
from typing import NamedTuple

from fitless.analysis.records import Comparison, ResultMetadata
from fitless.core.text import TableRows, format_count, format_number, join_words
from fitless.core.yaml_scalars import format_yaml
from fitless.models import ModelConfig
from fitless.reporting.text import labels, ranking
from fitless.training.settings import Schedule, TrainingConfig

OPTIMIZER_LABELS = {"adam": "Adam", "sgd": "SGD"}


class Snippet(NamedTuple):
    """Code or YAML to copy, and the sentence that introduces it."""

    description: str
    code: str = ""


def _describe_model(metadata: ResultMetadata) -> str:
    model = ModelConfig.model_validate(metadata.model)
    layers = []
    if model.kernels:
        layers.append(
            f"{format_count(len(model.kernels), 'convolution')} of {model.channels} channels"
        )
    if model.hidden_sizes:
        layers.append(f"{join_words(map(format_number, model.hidden_sizes))} hidden units")
    text = f"a network with {join_words(layers)}" if layers else "a linear network"
    if model.module:
        text = Path(model.module).name
    if metadata.parameters:
        text += f" ({format_count(metadata.parameters, 'parameter')})"
    return text


def _parse_training(metadata: ResultMetadata) -> tuple[TrainingConfig, list[float]]:
    """Return the config at its first learning rate, and all learning rates."""
    configured = metadata.training["learning_rate"]
    learning_rates = configured if isinstance(configured, list) else [configured]
    config = TrainingConfig.model_validate(metadata.training | {"learning_rate": learning_rates[0]})
    return config, learning_rates


def _describe_training(metadata: ResultMetadata) -> str:
    config, learning_rates = _parse_training(metadata)
    optimizer = OPTIMIZER_LABELS.get(config.optimizer, Path(config.optimizer).name)
    batch_size = config.get_batch_size(metadata.epoch_size)
    batches = f"batches of {batch_size:,}" if batch_size < metadata.epoch_size else "the full batch"
    steps = format_count(config.get_step_count(metadata.epoch_size), "step")
    learning_rate_text = join_words(map(format_number, learning_rates), "or")
    text = f"{steps} of {optimizer} on {batches}, at a learning rate of {learning_rate_text}"
    return text if config.schedule == Schedule.CONSTANT else f"{text} ({config.schedule} decay)"


def describe_setup(comparison: Comparison) -> dict[str, str]:
    """Describe the model, training and data of the study, before any sweep changes them."""
    metadata = comparison.facts
    task = f"classification with {metadata.classes:,} classes" if metadata.classes else "regression"
    setup = {
        "Model": _describe_model(metadata),
        "Training": _describe_training(metadata),
        "Data": f"{task}, {metadata.epoch_size:,} training and {metadata.test_size:,} test "
        f"examples; {labels.describe_replicates(comparison)}",
    }
    if vary := metadata.vary:
        level = labels.describe_level(metadata, str(vary.reference))
        setup["Varied"] = f"{vary.key}; the lines above describe {level}"
    return setup


def build_settings_table(comparison: Comparison) -> TableRows:
    """Omit the keys that are unset or at their defaults, since many of those play no part."""
    metadata = comparison.facts
    training = _parse_training(metadata)[0].model_dump(mode="json", exclude_defaults=True)
    sections = {
        "data": {key: value for key, value in metadata.data.items() if value or key == "seed"},
        "model": ModelConfig.model_validate(metadata.model).model_dump(exclude_defaults=True),
        "training": {key: metadata.training[key] for key in training},
        "environment": {"device": metadata.device, **metadata.libraries},
    }
    return [{"Section": name, "Values": format_yaml(values)} for name, values in sections.items()]


def build_usage_snippets(comparison: Comparison, path: Path) -> list[Snippet]:
    """`path` is the comparison.nc that stores `comparison`. Recommended methods come first."""
    recommended_keys = ranking.get_recommended_keys(comparison)
    records = sorted(comparison.rows.values(), key=lambda r: r.key not in recommended_keys)
    config_lines = [
        f"{record.key}: {format_yaml(record.config)}"
        + ("  # recommended" if record.key in recommended_keys else "")
        for record in records
        if record.config
    ]
    loadable = next(record for record in records if record.has_network or record.winner)
    loading_code = (
        "from fitless import load_network\n"
        f"network = load_network({json.dumps(str(path), ensure_ascii=False)}, "
        f'seed={comparison.draws[0]}, row="{loadable.key}")'
    )
    snippets = [
        Snippet("Each method's selected hyperparameters, as config keys:", "\n".join(config_lines)),
        Snippet("To load a method's trained network:", loading_code),
    ]
    return [snippet for snippet in snippets if snippet.code]
