"""What the tests and the benchmarks share: sketching models, compiling them, comparing results."""
