"""One library, run at many sizes in one context, against ONNX Runtime."""

from __future__ import annotations

import os

import numpy as np
import onnxruntime

from examples.python.ingot_model import Model
from models.harness.compare import Array
from models.ranges.trial import Trial, sizes_text
from models.scoreboard.accuracy import relative_error


def worst_row_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return max(map(relative_error, actual, expected))


def check(trial: Trial, count: int, seed: int, limit: float, distinct_rows: int) -> bool:
    """The sizes come in no order, so that small runs find what large ones left in the arena.

    A batch is drawn from `distinct_rows` rows, which are all that ONNX Runtime must compute.
    """
    summary = trial.ingot.compile(trial.model, trial.work / "ranged", *trial.range_flags(), "--lib")
    print(f"{summary['variants']} rungs, compiled in {summary['seconds']:.0f} s", flush=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    reference = onnxruntime.InferenceSession(trial.model, options, ["CPUExecutionProvider"])
    rng, batch, errors = np.random.default_rng(seed), next(iter(trial.ranges)), []
    with Model(trial.work / "libranged.so") as model:
        for number, sizes in enumerate(trial.random_sizes(count, seed)):
            distinct = min(sizes[batch], distinct_rows)
            inputs = trial.inputs(sizes | {batch: distinct}, number)
            rows = rng.permutation(sizes[batch]) % distinct
            found = model.run(*(array[rows] for array in inputs.values()))
            pairs = zip(found, reference.run(None, inputs), strict=True)
            errors.append(max(worst_row_error(ours, theirs[rows]) for ours, theirs in pairs))
            verdict = "ok" if errors[-1] <= limit else "WRONG"
            print(f"{verdict:5} {errors[-1]:.1e}  {sizes_text(sizes)}", flush=True)
    print(f"At {count} sizes, the worst row's relative L2 error is {max(errors):.1e}.")
    return max(errors) <= limit
