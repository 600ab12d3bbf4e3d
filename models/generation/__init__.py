"""Language models that generate text: exports, checks, timings and an example."""
