"""Marks for tests that need a GPU. `pytest -m gpu` selects them."""

import pytest
import torch

CUDA_MARKS = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not torch.cuda.is_available(), reason=f"torch {torch.__version__} finds no GPU"
    ),
]
DEVICES = ["cpu", pytest.param("cuda", marks=CUDA_MARKS)]
