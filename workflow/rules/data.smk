# Datasets are named by their source and digest, so studies with the same data share one.

from fitless.core.enums import DatasetCapability

#: The sources that read a user's files. Those may be large, so their jobs go to the cluster.
FILE_SOURCES = [
    study.data.source
    for study in CONFIG.studies.values()
    if DatasetCapability.SPLITS in study.data.capabilities
]


rule dataset:
    """Generate data, locally: a user's function must return the same data as during planning."""
    input:
        files=lambda w: get_user_files(get_dataset_job(w)),
    output:
        "data/datasets/{source}/{name}.{digest}.nc",
    log:
        "data/logs/dataset/{source}/{name}.{digest}.log",
    wildcard_constraints:
        source=exclude_prefixes(FILE_SOURCES) + r"\w+",
        digest="[0-9a-f]+",
    priority: 50
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        job=lambda w: serialize_spec(get_dataset_job(w).spec),
        files=serialize_files,
    message:
        "Making the dataset {wildcards.source}/{wildcards.name}"
    shell:
        LAUNCH_COMMAND


rule user_dataset:
    """Split and encode a user's table or arrays."""
    input:
        files=lambda w: get_user_files(get_dataset_job(w)),
    output:
        "data/datasets/{source}/{name}.{digest}.nc",
    log:
        "data/logs/dataset/{source}/{name}.{digest}.log",
    wildcard_constraints:
        source=match_any(FILE_SOURCES),
        digest="[0-9a-f]+",
    priority: 50
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=lambda w, attempt: attempt * get_dataset_job(w).resources.mem_mb,
        runtime=lambda w, attempt: attempt * get_dataset_job(w).resources.runtime,
    params:
        job=lambda w: serialize_spec(get_dataset_job(w).spec),
        files=serialize_files,
    message:
        "Making the dataset {wildcards.source}/{wildcards.name}"
    shell:
        LAUNCH_COMMAND
