"""Builds the benchmark programs, runs them side by side and prints tables of medians.

Lower is better. A row's figures are all from one state of the machine: its CPUs were near (they
shared a cache) or far. A figure marked * was measured while that changed, or under other load.
Exits 1 if any run failed.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

from .catalog import BENCHES, FIELD_PEERS, INTERFACE, PEERS, SUITES, Plan, library_of, select
from .measure import STATE_PROOF, Results, Settings, family, measure
from .programs import STATES, Machine
from .report import markdown


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    peers = sorted(set(map(library_of, PEERS + FIELD_PEERS)))
    add(
        "names",
        nargs="*",
        metavar="SUITE|WORKLOAD",
        help=f"{', '.join(SUITES)}; all but floors: all (default: table)",
    )
    add("-r", "--rounds", type=int, help="samples for each figure (default: 3; 1 for the slowest suites)")
    add("--state", choices=STATES, help="wait for this state; far has its own tables, of the rows that vary")
    add("--only", metavar="A,B", help=f"run only these of: c, cpp, csharp, peers, {', '.join(peers)}")
    add("--retries", type=int, default=1, help="extra tries for each disturbed sample (default: 1)")
    add("--all-peers", action="store_true", help="give each peer a column in the table")
    add("--json", metavar="FILE", type=Path, help="also save every sample")
    add("--load", metavar="FILE", type=Path, help="start from saved samples, and run only what is named")
    add("--page", metavar="FILE", type=Path, help="also renew these suites' tables in that page")
    add("--charts", metavar="FOLDER", type=Path, help="also draw speed.svg and timeline.svg")
    return parser.parse_intermixed_args()


def restrict(plan: Plan, only: list[str]) -> Plan:
    def wanted(program: str) -> bool:
        return library_of(program) in only or ("peers" in only and program not in INTERFACE)

    return {workload: list(filter(wanted, programs)) for workload, programs in plan.items()}


def depending_on_state(plan: Plan) -> Plan:
    return {workload: programs for workload, programs in plan.items() if family(workload) not in STATE_PROOF}


def with_tables(page: str, tables: dict[str, str]) -> str:
    """Replaces what lies between `<!-- SUITE -->` and `<!-- end -->`."""
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda old: f"<!-- {old[1]} -->\n{tables[old[1]]}\n<!-- end -->" if old[1] in tables else old[0],
        page,
        flags=re.DOTALL,
    )


def main() -> int:
    args = parse_args()
    plans = select(args.names or ([] if args.load else ["table"]))
    if args.state == "far":
        plans = {suite: depending_on_state(plan) for suite, plan in plans.items()}
    if args.only:
        plans = {suite: restrict(plan, args.only.split(",")) for suite, plan in plans.items()}
    programs = {program for plan in plans.values() for programs in plan.values() for program in programs}
    if subprocess.run([str(BENCHES / "build"), *sorted(programs | {"floors"})], check=False).returncode:
        return 1

    # The programs inherit this limit, and some open 10,000 sockets.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    suites: dict[str, Results] = json.loads(args.load.read_text()) if args.load else {}
    machine = Machine(Path(os.environ["BENCH_BUILD"]))
    for suite, plan in plans.items():
        settings = Settings(args.rounds or SUITES[suite].rounds, args.retries, args.state)
        for workload, row in measure(machine, plan, settings).items():
            suites.setdefault(suite, {}).setdefault(workload, {}).update(row)
        if args.json:
            args.json.write_text(json.dumps(suites))

    shown = {suite: {name: suites[suite][name] for name in plan} for suite, plan in plans.items()} or suites
    mark = "_far" if args.state == "far" else ""
    tables = {suite + mark: markdown(suite, results, args.all_peers) for suite, results in shown.items()}
    print("\n\n".join(tables.values()))
    if args.page:
        args.page.write_text(with_tables(args.page.read_text(), tables))
    if args.charts:
        from .charts import draw  # matplotlib is installed only for this option

        draw(suites, args.charts)

    rows = [(workload, row) for results in shown.values() for workload, row in results.items()]
    unknown = [workload for workload, row in rows if not row]
    if unknown:
        print("no results for: " + " ".join(unknown), file=sys.stderr)
    return int(len(unknown) == len(rows) or any(not samples for _, row in rows for samples in row.values()))


sys.exit(main())
