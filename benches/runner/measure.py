"""Collects samples that are fair to compare.

Other load does not only slow a run: by squeezing the threads onto one core it makes contended
locks look several times faster. And a host that moves its virtual CPUs changes the cost of
sharing a cache line tenfold, for seconds at a time. So the programs of a row take turns until
each has enough samples in one state of the machine. A sample that shared the machine, or in which
the state changed, is repeated, and is left out of the median unless its cell has no better.
"""

import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypedDict

from .catalog import COLD, FIRST_PASS, INTERFACE, LOAD_PROOF, Plan
from .programs import Machine, Pass, Program, Unsupported

# These measure memory, sleeps or long jobs, so samples from either state are compared.
STATE_PROOF = COLD | {"timer_late", "idle_cpu", "trickle_cpu", "unbalanced"}
# A peer this many times behind the best, in the same state, cannot be the best: it runs no more.
OUT_OF_REACH = 3
# Short passes are averaged over this long: the first has cold caches, and only some collect garbage.
SAMPLE_S = 0.05
STATE_WAIT_S = 120


class Sample(TypedDict):
    value: float
    unit: str
    quiet: bool
    state: str | None
    details: dict[str, float]


# By program. A program that failed has an empty list; one that lacks the feature has none.
Row = dict[str, list[Sample]]
# By workload.
Results = dict[str, Row]


def trusted(samples: list[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample["quiet"]] or samples


def median(samples: list[Sample], detail: str | None = None) -> float:
    return statistics.median(s["details"][detail] if detail else s["value"] for s in trusted(samples))


def peer_medians(row: Row) -> dict[str, float]:
    return {name: median(samples) for name, samples in row.items() if samples and name not in INTERFACE}


def family(workload: str) -> str:
    """The sizes of a sweep are compared with each other, as are a row's runs with and without a suffix."""
    return workload.split("@")[0].split(":")[0]


@dataclass(frozen=True)
class Settings:
    rounds: int
    retries: int
    # The only state to measure in, if any.
    state: str | None


def measure(machine: Machine, plan: Plan, settings: Settings) -> Results:
    results: Results = {}
    for name, workloads in groupby(plan, family):
        print(f"measuring {name}", file=sys.stderr)
        results |= Contest(
            machine, name, {workload: plan[workload] for workload in workloads}, settings
        ).run()
    return results


# A workload and a program.
Cell = tuple[str, str]


class Contest:
    """The programs that run one family of workloads."""

    def __init__(self, machine: Machine, name: str, plan: Plan, settings: Settings) -> None:
        self.machine, self.name, self.plan, self.settings = machine, name, plan, settings
        self.cells = [(workload, program) for workload, programs in plan.items() for program in programs]
        self.warm: dict[Cell, Program] = {}
        self.failed: list[Cell] = []
        self.units: set[str] = set()
        self.samples: dict[tuple[str | None, Cell], list[Sample]] = defaultdict(list)

    def run(self) -> Results:
        """Returns the samples of the first state in which every program has had enough turns."""
        if self.name == "blocking":
            self.run_sleepers()
        while True:
            state = self.wanted_state()
            due = [cell for cell in self.cells if self.is_due(cell, state)]
            if not due:
                break
            random.shuffle(due)
            self.sample(min(due, key=lambda cell: len(self.samples[state, cell])), state)
        for program in self.warm.values():
            program.stop()
        return {workload: self.row(workload, state) for workload in self.plan}

    def run_sleepers(self) -> None:
        """Peers sleep through this workload for seconds, so they run once, all at a time."""
        peers = [cell for cell in self.cells if cell[1] not in INTERFACE]
        with ThreadPoolExecutor(max_workers=len(peers) + 1) as threads:
            list(threads.map(lambda cell: self.sample(cell, None), peers))
        self.cells = [cell for cell in self.cells if cell not in peers]

    def state(self) -> str | None:
        return None if self.name in STATE_PROOF else self.machine.state()

    def wanted_state(self) -> str | None:
        deadline = time.monotonic() + STATE_WAIT_S
        while (state := self.state()) and self.settings.state not in (None, state):
            if time.monotonic() > deadline:
                sys.exit(f"the CPUs have stayed {state} for {STATE_WAIT_S} s")
            time.sleep(0.05)
        return state

    def row(self, workload: str, state: str | None) -> Row:
        failed: Row = {program: [] for program in self.plan[workload] if (workload, program) in self.failed}
        cells = {program: self.samples[state, (workload, program)] for program in self.plan[workload]}
        return {program: samples for program, samples in cells.items() if samples} | failed

    def is_due(self, cell: Cell, state: str | None) -> bool:
        workload, program = cell
        rounds, samples = self.settings.rounds, self.samples[state, cell]
        good = sum(sample["quiet"] for sample in samples)
        if good >= rounds or len(samples) >= rounds * (1 + self.settings.retries):
            return False
        # A tail varies too much to rule any peer out.
        if not good or program in INTERFACE or self.name == "latency":
            return True
        row = self.row(workload, state)
        best = min(peer_medians({p: [s for s in row[p] if s["quiet"]] for p in row}).values())
        return median(samples) <= OUT_OF_REACH * best

    def sample(self, cell: Cell, before: str | None) -> None:
        timed = self.name not in LOAD_PROOF
        began = self.machine.mark() if timed else 0
        try:
            result = self.run_passes(cell)
            if self.units - {result.unit}:
                raise ValueError(f"its unit, {result.unit}, is not the others'")
        except Unsupported:
            self.cells.remove(cell)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            print(f"{cell[1]} {cell[0]}: {error}", file=sys.stderr)
            self.cells.remove(cell)
            self.failed.append(cell)
        else:
            self.units.add(result.unit)
            after = self.state()
            quiet = after == before and (not timed or self.machine.quiet_since(began))
            self.samples[after, cell].append(
                Sample(value=result.value, unit=result.unit, quiet=quiet, state=after, details=result.details)
            )

    def run_passes(self, cell: Cell) -> Pass:
        workload, name = cell
        if cell not in self.warm:
            self.warm[cell] = self.machine.start(name, workload)
        program = self.warm[cell]
        if self.name in COLD or workload.endswith(FIRST_PASS):
            try:
                return program.run_pass()
            finally:
                self.warm.pop(cell).stop()
        until = time.monotonic() + SAMPLE_S
        passes = [program.run_pass()]
        while time.monotonic() < until:
            passes.append(program.run_pass())
        return replace(passes[-1], value=statistics.fmean(each.value for each in passes))
