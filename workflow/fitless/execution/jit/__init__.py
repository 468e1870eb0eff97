"""A tracing JIT for functions of tensors. It is independent of models and training.

`tracer` records a function's operators as a list of `nodes`, `passes` optimize that list, and
`lowering` turns each node into a callable on preallocated storages. `traced_function` joins those
stages, and `guards` verifies that replaying user code stays valid.
"""
