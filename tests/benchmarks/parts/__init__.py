"""One module for each part of the benchmark. Its `main` takes the command's options."""
