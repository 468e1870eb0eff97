"""Short digests of JSON-serializable values."""

import hashlib
import json
from typing import Any


def compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
