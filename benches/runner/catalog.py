"""Which programs there are, and which workloads each suite gives them."""

import re
from dataclasses import dataclass
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent
WORKERS = 2

# Our programs, with the interface that each goes through.
INTERFACE = {
    "c-table": "C",
    "c-wide": "C",
    "c-sweeps": "C",
    "c-field": "C",
    "c-options": "C",
    "cpp-table": "C++",
    "cpp-wide": "C++",
    "cpp-field": "C++",
    "csharp": "C#",
}
PEERS = ["asio", "condvar", "dotnet", "glib", "libuv", "mpsc", "rayon", "taskflow", "tbb", "tokio"]
FIELD_PEERS = ["asio-field", "dotnet", "libuv-field", "pthread-field", "tbb-field", "tokio-field"]

# What the peers call a workload that only tasklane has two forms of.
PEER_WORKLOAD = {"foreach_by_range": "foreach_range"}
# A workload with this suffix runs pinned to one CPU.
ONE_CPU = "@1cpu"
# With this suffix, each sample is the first pass of a new process.
FIRST_PASS = "@first"

LOAD_PROOF = {"blocking", "blocking_hint", "delay_bytes", "footprint"}
PERIODIC = {
    "poll_cpu",
    "poll_devices",
    "poll_period",
    "poll_blocking",
    "poll_threads",
    "tick_cpu",
    "tick_late",
    "realtime_late",
}
# These never have a warm-up, so each sample takes a new process.
COLD = LOAD_PROOF | PERIODIC | {"mixed", "latency", "timeline"}


def library_of(program: str) -> str:
    """Returns the name that --only takes: a peer's, or c, cpp or csharp."""
    return program.split("-")[0]


def documented(heading: str) -> list[str]:
    """Returns the names in the first column of the table under a heading of WORKLOADS.md."""
    page = (BENCHES / "peers/WORKLOADS.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\|([^|]*)\|", section, re.MULTILINE)
    return [name for cell in cells for name in re.findall(r"`([\w:]+)`", cell)]


# The least ratio of best peer / tasklane that we aim for.
TARGETS = {
    name: float(ratio)
    for name, ratio in re.findall(
        r"^\| `(\w+)` \| ([\d.]+)x \|", (BENCHES / "peers/TARGETS.md").read_text(), re.MULTILINE
    )
}

BATCHES = [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000]
BODIES_NS = [0, 100, 1000, 10_000, 100_000]
PRODUCERS = [1, 2, 4, 8, 16]
WIDTHS = [1, 10, 100, 1000, 10_000]
SWEEPS = {
    "post_jobs": BATCHES,
    "dedicated_jobs": BATCHES,
    "task_jobs": BATCHES,
    "timer_count": BATCHES,
    "chain_links": BATCHES,
    "post_body": BODIES_NS,
    "foreach_body": BODIES_NS,
    "pool_producers": PRODUCERS,
    "dedicated_producers": PRODUCERS,
    "sync_window": WIDTHS,
    "async_window": WIDTHS,
    "lane_count": WIDTHS,
}
# The rows of the table that measure throughput, and so can suffer from spinning on one CPU.
THROUGHPUT = [
    "post",
    "task",
    "spawn_tree",
    "dedicated_post",
    "dedicated_post4",
    "dedicated_call",
    "strand",
    "foreach_sync",
    "foreach_by_range",
    "foreach_async",
    "timer",
    "chain",
]

FIELD = documented("Field workloads")
SOCKET_COUNTS = [10, 100, 1000, 10_000]
FIELD_SWEEPS = {
    "poll_devices": [10, 100, 1000, 10_000, 100_000],
    "poll_period": [1, 10, 100, 1000, 10_000, 60_000],
    "poll_blocking": [10, 100, 1000],
    "poll_threads": [10, 100, 1000],
    "echo_busy": [2, *SOCKET_COUNTS],
    "echo_idle": [0, *SOCKET_COUNTS],
    "call_loaded": [2, 4, 8],
    "realtime_late": [2, 8],
}
OPTIONS = ["plain", "token", "timeout", "priority", "name", "key", "bounded", "all"]

# The programs that run each workload.
Plan = dict[str, list[str]]


@dataclass(frozen=True)
class Suite:
    plan: Plan
    rounds: int = 3


def each(workloads: list[str], programs: list[str]) -> Plan:
    return dict.fromkeys(workloads, programs)


def with_first_passes(plan: Plan) -> Plan:
    """Follows each row that has a warm-up with the same row without one, for C and the peers."""
    both: Plan = {}
    for workload, programs in plan.items():
        both[workload] = programs
        if workload not in COLD:
            both[workload + FIRST_PASS] = [name for name in programs if INTERFACE.get(name, "C") == "C"]
    return both


def sizes_of(sweeps: dict[str, list[int]]) -> list[str]:
    return [f"{name}:{n}" for name, sizes in sweeps.items() for n in sizes]


FIELD_PROGRAMS = ["c-field", *FIELD_PEERS]
TABLE_PROGRAMS = ["c-table", "cpp-table", "csharp", *PEERS]
SUITES = {
    "table": Suite(with_first_passes(each([name for name in TARGETS if name not in FIELD], TABLE_PROGRAMS))),
    "field": Suite(with_first_passes(each(FIELD, [*FIELD_PROGRAMS, "cpp-field"]))),
    "framework": Suite(each(documented("Beside .NET's own schedulers") + FIELD, ["csharp", "framework"])),
    "field_sweeps": Suite(each(sizes_of(FIELD_SWEEPS), FIELD_PROGRAMS), rounds=1),
    "field_one_cpu": Suite(each([name + ONE_CPU for name in FIELD], FIELD_PROGRAMS), rounds=1),
    "options": Suite(
        each(
            [
                f"on_{kind}:{option}"
                for kind in ("dedicated", "lane", "pool")
                for option in OPTIONS
                if (kind, option) != ("pool", "key")
            ],
            ["c-options"],
        )
    ),
    "loads": Suite(
        each(["unbalanced", "mixed"], ["c-table", "dotnet", "tbb", "rayon"])
        | each([f"mixed:{threads}" for threads in (8, 16, 32, 64)], ["c-table", "rayon"])
    ),
    "latency": Suite(
        each(
            [f"latency:{percent}" for percent in (10, 50, 90)],
            ["c-table", "condvar", "dotnet", "rayon", "tbb", "tokio"],
        )
    ),
    "timeline": Suite({"timeline": ["c-table", "dotnet"]}, rounds=1),
    "wide": Suite(each(documented("Features"), ["c-wide", "cpp-wide", "csharp"])),
    "sweeps": Suite(each(sizes_of(SWEEPS), ["c-sweeps"]), rounds=1),
    "one_cpu": Suite(
        each([name + cpus for name in THROUGHPUT for cpus in ("", ONE_CPU)], ["c-table"]), rounds=1
    ),
    "floors": Suite(each(documented("Floors"), ["floors", "injector", "dotnet"]), rounds=1),
}


def select(names: list[str]) -> dict[str, Plan]:
    """Returns what to run of each suite, given names of suites and of workloads."""
    chosen: dict[str, Plan] = {}
    for name in names:
        if name == "all":
            chosen |= {suite: dict(SUITES[suite].plan) for suite in SUITES if suite != "floors"}
        elif name in SUITES:
            chosen[name] = dict(SUITES[name].plan)
        else:
            suite, plan = find(name)
            chosen.setdefault(suite, {}).update(plan)
    return chosen


def find(name: str) -> tuple[str, Plan]:
    """Returns a workload's first suite and its rows there. Other names are tried on the table's programs."""
    for suite, content in SUITES.items():
        plan = {
            workload: programs
            for workload, programs in content.plan.items()
            if name in (workload, workload.removesuffix(FIRST_PASS).split(":")[0])
        }
        if plan:
            return suite, plan
    return "table", {name: TABLE_PROGRAMS}
