"""Builds and runs the C cases, and finds which mutants each can reach."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .library import OUT

BUILD = OUT / "cases"
SKIPPED = 77
# Seconds: for a case under a mutant, and for the slowest case that is used at all.
DEADLINE, SLOWEST = 10.0, 1.0


@dataclass(frozen=True)
class Case:
    name: str
    seconds: float
    # The numbers of the mutants whose functions it enters.
    reached: frozenset[int]


def program(name: str) -> Path:
    return BUILD / "bin" / f"test_{name.split('.')[0]}"


def run(name: str, library: Path, mutant: str) -> tuple[str, str]:
    """Returns "missed", "caught" or "timeout", and the output."""
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(library),
        "TASKLANE_MUTANT": mutant,
        "TMPDIR": str(BUILD),
    }
    with subprocess.Popen(
        [program(name), name],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=DEADLINE)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return "timeout", ""
    return "missed" if process.returncode in (0, SKIPPED) else "caught", output


def prepare(library: Path) -> list[Case]:
    """Returns the quick cases that do not measure the machine. All must pass with no mutant."""
    libraries = [f"-DTASKLANE_LIB={library}", f"-DTASKLANE_HOOKS_LIB={library}"]
    subprocess.run(["cmake", "--preset=default", f"-B{BUILD}", "--log-level=ERROR", *libraries], check=True)
    subprocess.run(["cmake", "--build", BUILD, "--target", "c_tests", "--", "--quiet"], check=True)
    topics = [
        path.stem for kind in ("portable", "linux", "hooks") for path in Path("tests/c", kind).glob("*.c")
    ]
    listed = [subprocess.check_output([program(topic), "--list"], text=True) for topic in topics]
    names = [line for lines in listed for line in lines.splitlines() if not line.endswith(" native")]

    def trace(name: str) -> Case:
        began = time.monotonic()
        verdict, output = run(name, library, "trace")
        if verdict == "caught":
            raise SystemExit(f"{name} fails with no mutant")
        numbers = frozenset(int(line) for line in output.splitlines() if line.strip().isdigit())
        return Case(name, time.monotonic() - began, numbers)

    with ThreadPoolExecutor(4 * (os.cpu_count() or 1)) as threads:
        cases = list(threads.map(trace, names))
    print("Too slow to use:", *(case.name for case in cases if case.seconds > SLOWEST), flush=True)
    return [case for case in cases if case.seconds <= SLOWEST]
