"""Checks on the machine code that cuobjdump prints."""

from __future__ import annotations

import re
from collections.abc import Iterator

# Oldest first, and the last is still open.
Groups = tuple[frozenset[int], ...]
MOST_GROUPS = 8
WRITES_NOTHING = ("ST", "RED", "BAR", "BRA", "WARPSYNC", "SYNCS.ARRIVE", "NANOSLEEP", "RET")


def kernels(listing: str) -> Iterator[tuple[str, dict[int, str]]]:
    """Each one's name, and its instructions by address."""
    for text in listing.split("Function : ")[1:]:
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", text)
        yield text.split()[0], {int(address, 16): line for address, line in lines}


def written_registers(operation: str, operands: str) -> set[int]:
    first = re.match(r"(?:P\w+, )?R(\d+)", operands)
    if not first or operation.startswith(WRITES_NOTHING):
        return set()
    parts = operation.split(".")
    count = 2 if {"64", "WIDE"} & set(parts) or operation == "CS2R" else 1
    if "128" in parts or (parts[0] == "LDSM" and parts[-1] == "4"):
        count = 4
    return set(range(int(first[1]), int(first[1]) + count))


def in_flight_after(groups: Groups, operation: str, operands: str) -> Groups:
    """The registers of A that each group of wgmma instructions may have yet to read."""
    if re.match(r"[HIQ]GMMA", operation):
        if held := re.match(r"R\d+, R(\d+)", operands):
            groups = (*groups[:-1], groups[-1] | set(range(int(held[1]), int(held[1]) + 4)))
        return (*groups, frozenset())[-MOST_GROUPS:] if "gsb0" in operands else groups
    if operation.startswith("WARPGROUP.DEPBAR"):
        return groups[-1 - int(operands.split(", ")[1], 16) :]
    return groups


def overwritten_operands(code: dict[int, str]) -> list[str]:
    """The instructions that, on some path, write a register that wgmma may have yet to read."""
    found: set[int] = set()
    waiting: list[tuple[int, Groups]] = [(0, (frozenset(),))]
    seen = set(waiting)
    while waiting:
        address, groups = waiting.pop()
        guard, operation, operands = re.findall(r"^(@\S+ )?(\S+) ?(.*)", code[address])[0]
        if written_registers(operation, operands) & frozenset().union(*groups):
            found.add(address)
        groups = in_flight_after(groups, operation, operands)
        jumps = operation.startswith("BRA")
        always = not guard and "," not in operands and (jumps or operation == "EXIT")
        targets = [] if always else [address + 16]
        if jumps:
            targets.append(int(operands.split()[-1], 16))
        new = {(target, groups) for target in targets if target in code} - seen
        seen |= new
        waiting += new
    return [f"{address:#x} {code[address]}" for address in sorted(found)]
