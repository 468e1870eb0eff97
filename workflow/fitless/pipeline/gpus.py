"""Sharing a machine's GPUs between jobs. The Snakefile imports this file, so it needs no torch.

Snakemake limits the jobs' total GPU memory, but cannot assign devices. So the build publishes a
`GpuPool` in the environment, and each job reserves its memory on one GPU of that pool.
"""

import fcntl
import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

POOL_VARIABLE, REQUEST_VARIABLE = "FITLESS_GPU_POOL", "FITLESS_GPU_MB"
#: Of a GPU's free memory. The remainder covers errors in the estimates.
USABLE_FRACTION = 0.8
#: The granularity of reservations.
SLOT_MB = 100


class GpuPool(NamedTuple):
    #: As `CUDA_VISIBLE_DEVICES` takes them.
    device_ids: list[str]
    #: The memory that jobs may reserve on each GPU.
    capacity_mb: int


def find_gpu_pool() -> GpuPool | None:
    """Return the visible GPUs that are at least half free, or else the one with the most room.

    Return None if `nvidia-smi` reports no memory.
    """
    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        if visible_ids is None:
            gpus = {uuid: memory for uuid, *memory in _query_gpus()}
        else:
            gpus = {name: _query_gpus(f"--id={name}")[0][1:] for name in visible_ids.split(",")}
        free_mb = {name: int(free) for name, (free, _) in gpus.items()}
        idle_ids = [name for name, (_, total) in gpus.items() if 2 * free_mb[name] >= int(total)]
        device_ids = idle_ids or [max(free_mb, key=free_mb.__getitem__)]
    except OSError, IndexError, ValueError, subprocess.SubprocessError:
        return None
    capacity_mb = round(USABLE_FRACTION * min(free_mb[name] for name in device_ids))
    return GpuPool(device_ids, max(capacity_mb, 1))


def _query_gpus(*options: str) -> list[list[str]]:
    fields = "--query-gpu=uuid,memory.free,memory.total"
    command = ["nvidia-smi", fields, "--format=csv,noheader,nounits", *options]
    output = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=30)
    return [line.split(", ") for line in output.splitlines()]


def publish_gpu_pool(pool: GpuPool | None, limits_memory: bool) -> None:
    """Without `limits_memory`, reservations are nominal and only spread jobs over the GPUs."""
    os.environ[POOL_VARIABLE] = json.dumps([pool, limits_memory])


def reserve_gpu() -> None:
    """Wait until a GPU of the published pool has the requested memory, and use that GPU alone.

    A reservation is a lock on a byte range of the GPU's file, one byte for each MB, so it ends with
    the process. The lowest free range of any GPU is taken, which spreads jobs over the GPUs.
    """
    fields, limits_memory = json.loads(os.environ.get(POOL_VARIABLE, "[null, false]"))
    if not fields or REQUEST_VARIABLE not in os.environ:
        return
    pool = GpuPool(*fields)
    if len(pool.device_ids) == 1:  # Snakemake's limit is then sufficient
        (os.environ["CUDA_VISIBLE_DEVICES"],) = pool.device_ids
        return
    request_mb = min(int(os.environ[REQUEST_VARIABLE]), pool.capacity_mb) if limits_memory else 1
    descriptors = {name: _open_lock_file(name) for name in pool.device_ids}
    while True:
        for offset in range(0, pool.capacity_mb - request_mb + 1, SLOT_MB):
            for name, descriptor in descriptors.items():
                with suppress(BlockingIOError, PermissionError):  # another job holds this range
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, request_mb, offset)
                    os.environ["CUDA_VISIBLE_DEVICES"] = name
                    return
        time.sleep(0.2)


def _open_lock_file(device_id: str) -> int:
    """The file is local to the machine, since locks are unreliable on a shared file system."""
    path = Path(tempfile.gettempdir(), f"fitless-{os.getuid()}-gpu-{device_id}.lock")
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
