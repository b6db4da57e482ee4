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
DEADLINE, SLOWEST = 10.0, 1.5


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
    """Returns the quick cases. One that measures the machine is left out if it fails, and no other may fail."""
    libraries = [f"-DTASKLANE_LIB={library}", f"-DTASKLANE_HOOKS_LIB={library}"]
    subprocess.run(["cmake", "--preset=default", f"-B{BUILD}", "--log-level=ERROR", *libraries], check=True)
    subprocess.run(["cmake", "--build", BUILD, "--target", "c_tests", "--", "--quiet"], check=True)
    topics = [
        path.stem for kind in ("portable", "linux", "hooks") for path in Path("tests/c", kind).glob("*.c")
    ]
    listed = [subprocess.check_output([program(topic), "--list"], text=True) for topic in topics]

    def trace(line: str) -> Case | None:
        (name, *labels), began = line.split(), time.monotonic()
        verdict, output = run(name, library, "trace")
        seconds = time.monotonic() - began
        if verdict == "caught" and "native" not in labels:
            raise SystemExit(f"{name} fails with no mutant")
        if verdict != "missed" or seconds > SLOWEST:
            print(f"left out: {name}", flush=True)
            return None
        return Case(name, seconds, frozenset(int(word) for word in output.split() if word.isdigit()))

    with ThreadPoolExecutor(4 * (os.cpu_count() or 1)) as threads:
        return list(filter(None, threads.map(trace, "".join(listed).splitlines())))
