"""How training code is run: eagerly or traced, and one replicate at a time or vectorized.

The trainer uses `executor.Executor` alone. A job wraps it in `modes.run_with_fallback`.
"""
