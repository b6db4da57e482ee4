"""A running benchmark program, and the state of the machine that it runs on."""

import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .catalog import FIRST_PASS, INTERFACE, ONE_CPU, PEER_WORKLOAD

UNSUPPORTED = 3
TIMEOUT_S = 90
TICK_S = 1 / os.sysconf("SC_CLK_TCK")
MAX_NOISE_CORES = 0.15
# CPU time is counted in ticks, so other load shows only over a span of many.
NOISE_SPAN_S = 0.3
# A cache line's round trip is well under this between cores that share a cache, and well over it otherwise.
FAR_NS = 150
STATES = ["near", "far"]


class Unsupported(Exception):
    """The program lacks the feature."""


@dataclass
class Pass:
    value: float
    unit: str
    details: dict[str, float]


class Program:
    """A process that warms up for one workload, and then makes a measured pass whenever it is asked."""

    def __init__(self, path: Path, workload: str) -> None:
        name = workload.split("@")[0]
        pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if workload.endswith(ONE_CPU) else []
        cold = {"BENCH_NO_WARM_UP": "1"} if workload.endswith(FIRST_PASS) else {}
        self.name = name if path.name in INTERFACE else PEER_WORKLOAD.get(name, name)
        self.process = subprocess.Popen(
            [*pin, str(path), self.name, "--repeat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | cold,
        )
        self.passes = 0

    @contextmanager
    def deadline(self) -> Iterator[None]:
        watchdog = threading.Timer(TIMEOUT_S, self.process.kill)
        watchdog.start()
        try:
            yield
        finally:
            watchdog.cancel()

    def run_pass(self) -> Pass:
        assert self.process.stdin and self.process.stdout
        with self.deadline():
            if self.passes:
                self.process.stdin.write(b"\n")
            self.passes += 1
            details: dict[str, float] = {}
            for line in self.process.stdout:
                name, value, unit = line.decode().split()
                if name == self.name:
                    return Pass(float(value), unit, details)
                details[name] = float(value)
            if self.process.wait() == UNSUPPORTED:
                raise Unsupported
            raise subprocess.CalledProcessError(self.process.returncode, self.process.args)

    def cpu_seconds(self) -> float:
        """Returns 0 once the process has been waited for, when os.times has its share."""
        if self.process.returncode is not None:
            return 0
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) * TICK_S

    def stop(self) -> None:
        """It exits at the end of its input."""
        if self.process.returncode is None:
            with self.deadline():
                self.process.communicate()


class Machine:
    """Starts programs, and tells how far apart the CPUs are and whether anything else is running."""

    def __init__(self, build: Path) -> None:
        self.build = build
        self.started: list[Program] = []
        self.probe = self.start("floors", "floor_pingpong")
        self.readings: deque[tuple[float, float]] = deque()

    def start(self, program: str, workload: str) -> Program:
        started = Program(self.build / program, workload)
        self.started.append(started)
        return started

    def state(self) -> str | None:
        """Takes a millisecond or two. With one CPU there is no state."""
        if len(os.sched_getaffinity(0)) < 2:
            return None
        return STATES[self.probe.run_pass().value > FAR_NS]

    def mark(self) -> float:
        """Notes the CPU time used so far by everything but this script and its programs. Returns the time."""
        ours = sum(os.times()[:4]) + sum(program.cpu_seconds() for program in self.started)
        everything = sum(map(int, Path("/proc/stat").read_text().split()[1:4])) * TICK_S
        now = time.monotonic()
        self.readings.append((now, everything - ours))
        return now

    def quiet_since(self, marked: float) -> bool:
        now = self.mark()
        while self.readings[1][0] <= min(marked, now - NOISE_SPAN_S):
            self.readings.popleft()
        (then, before), (_, after) = self.readings[0], self.readings[-1]
        # Allow for the rounding of each clock.
        return after - before - 4 * TICK_S <= MAX_NOISE_CORES * (now - then)
