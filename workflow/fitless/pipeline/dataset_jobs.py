"""The spec of a dataset job. Its digest is part of the key of every run on that dataset."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from fitless.core.errors import UserError
from fitless.core.hashing import compute_digest
from fitless.datasets import DataSource
from fitless.datasets.dataset import TorchDatasetSource
from fitless.datasets.function import DataSummary, FunctionSource
from fitless.pipeline.cache_keys import JobSpecBuilder
from fitless.pipeline.job_spec import JobSpec
from fitless.pipeline.subprocess_jobs import compute_in_subprocess


def build_dataset_spec(
    builder: JobSpecBuilder,
    source: DataSource,
    replicates: range | None,
    replicate_count: int,
    listed_files: Sequence[str] = (),
) -> JobSpec:
    """Build the spec for `replicates` of a study's `replicate_count`, or None for its one sample.

    `listed_files` are the study's `files`.
    """
    settings: dict[str, Any] = {
        "data": source.model_dump(),
        "replicates": list(replicates) if replicates else None,
    }
    if isinstance(source, FunctionSource):
        replicate_count = replicate_count if replicates else 1
        return _build_function_spec(builder, source, settings, replicate_count, listed_files)
    if isinstance(source, TorchDatasetSource):
        spec = builder.build_spec("datasets.dataset", {}, (), listed_files, source.code)
        digest = compute_digest([source.dataset, asdict(spec)])
        settings["arrays_path"] = f"data/datasets/dataset/arrays.{digest}.npz"
        return replace(spec, settings=settings)
    if source.provided_split_count and replicate_count > source.provided_split_count:
        raise UserError(
            f"config: {source.files[0]} has {source.provided_split_count} splits, but the study "
            f"has seeds: {replicate_count}. Lower seeds, or set data.exclude: [split] to generate "
            "random splits."
        )
    module = type(source).__module__
    settings["source_class"] = f"{module}:{type(source).__name__}"
    files = [*map(str, source.files), *(listed_files if source.code else ())]
    plugins = [module.removeprefix("fitless.")]
    return builder.build_spec("datasets", settings, plugins, files, source.code)


def _build_function_spec(
    builder: JobSpecBuilder,
    source: FunctionSource,
    settings: dict[str, Any],
    replicate_count: int,
    listed_files: Sequence[str],
) -> JobSpec:
    """Call the data function for all replicates, and add the digests of those in `settings`."""

    def build_spec(module: str, arguments: dict[str, Any]) -> JobSpec:
        code = [source.function]
        return builder.build_spec(module, arguments, (), listed_files, code, is_fingerprinted=True)

    spec = build_spec(
        "datasets.function_summary", {"data": settings["data"], "replicate_count": replicate_count}
    )
    output = builder.compute_once(
        [spec.settings, spec.user_files], lambda: compute_in_subprocess(spec, source.function)
    )
    if output is None:  # in a cluster job after an edit; this spec matches no submitted job
        return spec
    study_summary = DataSummary.model_validate(output)
    digests = [study_summary.digests[replicate] for replicate in settings["replicates"] or [0]]
    summary = study_summary.model_copy(update={"digests": digests})
    return build_spec("datasets.function", settings | {"summary": summary})
