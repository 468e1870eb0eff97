"""Process-wide settings that make a job reproducible and fast on its device."""

import ctypes
import os
import platform
from collections.abc import Callable

import torch

from fitless.core.errors import UserError
from fitless.execution.errors import is_nondeterministic_operator

#: Parameters of glibc's `mallopt`, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def prepare_device(device: str) -> str:
    """Configure torch for `device`, and return the device's description."""
    torch.set_num_threads(1)  # jobs run in parallel, and results must not depend on the core count
    torch.set_flush_denormal(True)  # decayed weights become denormal, which is very slow
    _retain_freed_memory()
    if device == "cpu":
        return f"cpu ({torch.backends.cpu.get_cpu_capability()})"
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise UserError(f"device is cuda, but torch {torch.__version__} {cause}. Use device=cpu.")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic cuBLAS requires it
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    _enable_deterministic_algorithms(warn_only=False)
    configure_cuda_math()
    return f"cuda ({torch.cuda.get_device_name()})"


def _retain_freed_memory() -> None:
    """glibc would release each step's activations, and a CNN spend a quarter in page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 256 * 2**20)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the maximum; the first call froze it at 128 kB


def configure_cuda_math() -> None:
    """Disable TF32 and cuDNN's autotuner. Call it again after importing user code."""
    cudnn = torch.backends.cudnn
    cudnn.deterministic, cudnn.benchmark = True, False
    # Torch has two sets of flags, and raises an error where they disagree.
    cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"  # type: ignore[attr-defined]


def run_deterministically[R](train: Callable[[], R]) -> R:
    """Call `train`. If an operator has no deterministic form, restart and allow such operators.

    They are not allowed from the start, since attention would then be nondeterministic too.
    """
    try:
        return train()
    except Exception as error:
        if not is_nondeterministic_operator(error):
            raise
    _enable_deterministic_algorithms(warn_only=True)
    return train()


def is_deterministic() -> bool:
    """Return whether torch rejects every nondeterministic operator."""
    is_enabled = torch.are_deterministic_algorithms_enabled()
    return is_enabled and not torch.is_deterministic_algorithms_warn_only_enabled()


def _enable_deterministic_algorithms(warn_only: bool) -> None:
    # Private. The public function also imports torch's compiler, at 1.2 s and 160 MB a job.
    torch._C._set_deterministic_algorithms(True, warn_only=warn_only)
