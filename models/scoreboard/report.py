"""The scoreboard's results as JSON, as a Markdown table and as a chart."""

from __future__ import annotations

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from models.scoreboard.catalog import GROUPS
from models.scoreboard.plot import bar_chart


@dataclass
class OtherTarget:
    us: float
    distance: float  # From the first program's outputs, in relative L2 error.


@dataclass
class Result:
    """What is known of one workload. None stands for a step that did not happen."""

    name: str
    seed: int | None = None
    target: str | None = None
    compile_s: float | None = None
    kernels: int | None = None
    code_bytes: int | None = None
    hgmma: int | None = None
    error: float | None = None
    pytorch_error: float | None = None
    accurate: bool = False
    ingot_us: float | None = None
    p99_us: float | None = None
    tune_s: float | None = None
    tuned_error: float | None = None
    tuned_us: float | None = None
    peers_us: dict[str, float] = field(default_factory=dict)
    other_targets: dict[str, OtherTarget] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def speedup(self, peer: str) -> float | None:
        """A peer's time over Ingot's, tuned if it was; "best" is the fastest peer.

        A wrong result has none.
        """
        times = self.peers_us
        theirs = min(times.values(), default=None) if peer == "best" else times.get(peer)
        ours = self.tuned_us or self.ingot_us
        return theirs / ours if theirs and ours and self.accurate else None


def peers_of(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(peer for result in results for peer in result.peers_us))


def compared_with(results: list[Result]) -> list[str]:
    peers = peers_of(results)
    return [*peers, "best"] if len(peers) > 1 else peers


def geometric_means(results: list[Result]) -> list[dict[str, object]]:
    means: list[dict[str, object]] = []
    for group, members in GROUPS.items():
        for peer in compared_with(results):
            ratios = [x for r in results if r.name in members and (x := r.speedup(peer))]
            if ratios:
                mean = round(statistics.geometric_mean(ratios), 3)
                count = f"{len(ratios)} of {len(members)}"
                means.append({"group": group, "peer": peer, "mean": mean, "counted": count})
    return means


def markdown(device: str, results: list[Result]) -> str:
    def cell(value: float | None, style: str) -> str:
        return "-" if value is None else format(value, style)

    peers, compared = peers_of(results), compared_with(results)
    tuned = any(r.tune_s is not None for r in results)
    header = ["Workload", *(["Untuned us", "Tuned us", "Tune s"] if tuned else ["Ingot us"])]
    targets = sorted({target for r in results for target in r.other_targets})
    header += [f"{target} us (distance)" for target in targets]
    header += [f"{peer} us" for peer in peers]
    header += [f"{peer} / Ingot" for peer in compared]
    header += ["Error", "PyTorch's", "Kernels", "Code KB", "HGMMA", "Compile s", "Status"]
    rows = [header, ["---"] * len(header)]
    for r in results:
        row = [r.name, cell(r.ingot_us, ".1f")]
        row += [cell(r.tuned_us, ".1f"), cell(r.tune_s, ".0f")] if tuned else []
        others = [r.other_targets.get(target) for target in targets]
        row += [f"{other.us:.0f} ({other.distance:.0e})" if other else "-" for other in others]
        row += [cell(r.peers_us.get(peer), ".1f") for peer in peers]
        row += [cell(r.speedup(peer), ".2f") for peer in compared]
        row += [cell(r.error, ".1e"), cell(r.pytorch_error, ".1e"), cell(r.kernels, "d")]
        row += [cell(r.code_bytes and r.code_bytes / 1000, ".0f"), cell(r.hgmma, "d")]
        rows.append([*row, cell(r.compile_s, ".0f"), "FAILED" if r.failures else "ok"])
    lines = [f"Device: {device}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    lines += [
        "- Geometric mean of {peer} / Ingot over {counted} {group}: {mean}".format(**mean)
        for mean in geometric_means(results)
    ]
    lines += [f"- {r.name}: {failure}" for r in results for failure in r.failures]
    return "\n".join(lines).rstrip() + "\n"


def write(out: Path, device: str, flags: list[str], results: list[Result]) -> None:
    workloads = [  # JSON has no infinity.
        {key: None if value == math.inf else value for key, value in asdict(result).items()}
        for result in results
    ]
    means = geometric_means(results)
    document = {"device": device, "flags": flags, "workloads": workloads, "means": means}
    (out / "results.json").write_text(json.dumps(document, indent=1) + "\n")
    (out / "results.md").write_text(markdown(device, results))
    if speedups := {r.name: speedup for r in results if (speedup := r.speedup("best"))}:
        (out / "results.svg").write_text(bar_chart(device, speedups))
