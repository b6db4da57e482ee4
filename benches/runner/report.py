"""Markdown tables, one layout for each suite."""

from collections.abc import Callable, Iterator, Sequence

from .catalog import FIRST_PASS, INTERFACE, ONE_CPU, TARGETS, WORKERS, library_of
from .measure import Results, Row, family, median, peer_medians

CLIFF = 2
MIXED_TARGET = 0.9
# The most that a job's options may cost, in plain submits.
OPTIONS_TARGET = 2
TICK_DETAILS = {
    "late_p50": ("median lateness", "us"),
    "late_p99": ("p99 lateness", "us"),
    "ticks_run": ("ticks that ran", "%"),
}
Table = Iterator[list[str]]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def cell(row: Row, program: str, detail: str | None = None) -> str:
    """A median, marked with * if the machine was never quiet."""
    if program not in row:
        return "-"
    if not row[program]:
        return "FAIL"
    if detail and detail not in row[program][0]["details"]:
        return "-"
    return number(median(row[program], detail)) + ("" if any(s["quiet"] for s in row[program]) else "*")


def unit(row: Row) -> str:
    return next((sample["unit"] for samples in row.values() for sample in samples), "-")


def state(*rows: Row) -> str:
    """Only samples that were saved from different runs can be of both states."""
    states = {sample["state"] for row in rows for samples in row.values() for sample in samples}
    return " and ".join(sorted(filter(None, states))) or "-"


def label(program: str) -> str:
    return f"tasklane {INTERFACE[program]}" if program in INTERFACE else library_of(program)


def ratio(row: Row, program: str) -> float | None:
    """Best peer / program."""
    peers = peer_medians(row)
    return min(peers.values()) / median(row[program]) if peers and row.get(program) else None


def best_peer(row: Row) -> str:
    peers = peer_medians(row)
    return min(peers, key=peers.__getitem__, default="-")


def side_by_side(results: Results, ours: Sequence[str] = ("c-table", "cpp-table", "csharp")) -> Table:
    """The first of `ours` is the C program. A target is met if the worse of its two ratios meets it."""
    ours = [ours[0], *(program for program in ours[1:] if program in programs_of(results))]
    verdicts = ["best peer / C", "in a first pass", "target", "met"]
    yield ["workload", "unit", "CPUs", "best peer", "its median", *map(label, ours), *verdicts]
    for workload, row in results.items():
        if workload.endswith(FIRST_PASS):
            continue
        best, target = best_peer(row), TARGETS.get(workload)
        ratios = [ratio(each, ours[0]) for each in (row, results.get(workload + FIRST_PASS, {}))]
        achieved = min(filter(None, ratios), default=None)
        yield [
            f"`{workload}`",
            unit(row),
            state(row),
            label(best),
            *(cell(row, program) for program in [best, *ours]),
            *(f"{each:.2f}x" if each else "-" for each in ratios),
            f"{target:g}x" if target else "-",
            ("yes" if achieved >= target else "no") if achieved and target else "-",
        ]
        for detail, (title, detail_unit) in TICK_DETAILS.items():
            cells = [cell(row, program, detail) for program in [best, *ours]]
            if cells[1] not in ("-", "FAIL"):
                yield [f"... {title}", detail_unit, "", "", *cells, *[""] * len(verdicts)]


def field(results: Results) -> Table:
    return side_by_side(results, ["c-field", "cpp-field"])


def framework(results: Results) -> Table:
    yield ["workload", "unit", "CPUs", ".NET", label("csharp"), ".NET / tasklane"]
    for workload, row in results.items():
        achieved = ratio(row, "csharp")
        cells = (cell(row, program) for program in ("framework", "csharp"))
        yield [f"`{workload}`", unit(row), state(row), *cells, f"{achieved:.2f}x" if achieved else "-"]


def field_sweeps(results: Results) -> Table:
    """A cliff is a size that costs over twice as much as the size before it."""
    details = [f"{title}, {detail_unit}" for title, detail_unit in TICK_DETAILS.values()]
    yield [
        "workload",
        "unit",
        "CPUs",
        "best peer",
        "its median",
        label("c-field"),
        "best peer / C",
        *details,
        "",
    ]
    previous: dict[str, float] = {}
    for workload, row in results.items():
        best, achieved, cliff = best_peer(row), ratio(row, "c-field"), False
        if row.get("c-field"):
            cost = median(row["c-field"])
            cliff = cost > CLIFF * previous.get(family(workload), cost)
            previous[family(workload)] = cost
        yield [
            f"`{workload}`",
            unit(row),
            state(row),
            label(best),
            cell(row, best),
            cell(row, "c-field"),
            f"{achieved:.2f}x" if achieved else "-",
            *(cell(row, "c-field", detail) for detail in TICK_DETAILS),
            "CLIFF" if cliff else "",
        ]


def options(results: Results) -> Table:
    yield ["workload", "CPUs", "ns", "/ plain", f"at most {OPTIONS_TARGET}x"]
    for workload, row in results.items():
        plain = results.get(family(workload) + ":plain", {})
        verdicts = ["-", "-"]
        if row.get("c-options") and plain.get("c-options"):
            cost = median(row["c-options"]) / median(plain["c-options"])
            verdicts = [f"{cost:.2f}x", "yes" if cost <= OPTIONS_TARGET else "no"]
        yield [f"`{workload}`", state(row), cell(row, "c-options"), *verdicts]


def programs_of(results: Results) -> list[str]:
    return list(dict.fromkeys(program for row in results.values() for program in row))


def every_program(results: Results, with_state: bool = True) -> Table:
    programs = programs_of(results)
    yield ["workload", "unit", *["CPUs"] * with_state, *map(label, programs)]
    for workload, row in results.items():
        cells = (cell(row, program) for program in programs)
        yield [f"`{workload}`", unit(row), *[state(row)] * with_state, *cells]


def loads(results: Results) -> Table:
    yield from every_program(results, with_state=False)
    fixed = [
        median(s) for name, row in results.items() if name.startswith("mixed:") for s in row.values() if s
    ]
    if fixed and "mixed" in results:
        row = results["mixed"]
        shares = (f"{min(fixed) / median(row[p]):.0%}" if row.get(p) else "-" for p in programs_of(results))
        yield [f"best fixed size / `mixed` (target {MIXED_TARGET:.0%})", "", *shares]


def latency(results: Results) -> Table:
    programs = programs_of(results)
    yield ["load", "wait, us", *map(label, programs)]
    for workload, row in results.items():
        for name, detail in (("p50", "p50"), ("p99", None), ("p99.9", "p99.9")):
            yield [workload.split(":")[1] + "%", name, *(cell(row, program, detail) for program in programs)]


def verdict(spread: float) -> list[str]:
    return [f"{spread:.1f}x", "CLIFF" if spread > CLIFF else ""]


def spread_of(sweep: str, costs: dict[int, float]) -> float:
    """Dearest / cheapest. With bodies: the worst cost / (an empty job's cost + the body's share)."""
    if sweep.endswith("_body"):
        return max(cost / (costs[0] + ns / WORKERS) for ns, cost in costs.items()) if 0 in costs else 1
    return max(costs.values()) / min(costs.values()) if costs else 1


def sweeps(results: Results) -> Table:
    yield ["sweep", "CPUs", "N: ns per job", "spread", ""]
    for sweep in dict.fromkeys(workload.split(":")[0] for workload in results):
        rows = {int(name.split(":")[1]): row for name, row in results.items() if name.startswith(sweep + ":")}
        costs = {n: median(row["c-sweeps"]) for n, row in rows.items() if row.get("c-sweeps")}
        points = "; ".join(f"{n:,}: {cell(row, 'c-sweeps')}" for n, row in rows.items())
        yield [f"`{sweep}`", state(*rows.values()), points, *verdict(spread_of(sweep, costs))]


def one_cpu(results: Results) -> Table:
    yield ["workload", "CPUs", "ns, all CPUs", "ns, one CPU", "one / all", ""]
    for workload, pinned in results.items():
        if workload.endswith(ONE_CPU):
            name = workload.removesuffix(ONE_CPU)
            free = results.get(name, {})
            both = free.get("c-table") and pinned.get("c-table")
            slowdown = verdict(median(pinned["c-table"]) / median(free["c-table"])) if both else ["-", ""]
            yield [f"`{name}`", state(free), cell(free, "c-table"), cell(pinned, "c-table"), *slowdown]


LAYOUTS: dict[str, Callable[[Results], Table]] = {
    "table": side_by_side,
    "field": field,
    "framework": framework,
    "field_sweeps": field_sweeps,
    "field_one_cpu": field,
    "options": options,
    "loads": loads,
    "latency": latency,
    "sweeps": sweeps,
    "one_cpu": one_cpu,
}


def markdown(suite: str, results: Results, all_peers: bool) -> str:
    layout = (
        every_program
        if all_peers and suite.startswith(("table", "field"))
        else LAYOUTS.get(suite, every_program)
    )
    header, *rows = layout(results)
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *rows])
