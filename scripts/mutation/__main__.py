"""Runs each mutant against the cases that reach its function, until one fails.

Prints "verdict<TAB>number<TAB>mutant<TAB>case" for each, and keeps the same in target/mutants/verdicts.
"""

import argparse
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import cases
from .library import OUT, Mutant, build_alone, build_together, list_mutants

VERDICTS = OUT / "verdicts"


def place_free(name: str) -> str:
    """A mutant's name without its line and column, which any edit changes."""
    return re.sub(r":\d+:\d+:", ":", name)


def function_of(name: str) -> str:
    """Names end with "in FUNCTION", or else go on with "replace FUNCTION"."""
    return name.split()[-1] if " in " in name else name.split()[2]


class Judge:
    """Tries first the cases that have caught the most alike mutants, in this run or the last."""

    def __init__(self, usable: list[cases.Case], earlier: list[list[str]]) -> None:
        self.cases = sorted(usable, key=lambda case: case.seconds)
        self.catches: Counter[tuple[str, str]] = Counter()
        for _, _, name, case in earlier:
            self.note(name, case)

    @staticmethod
    def likenesses(name: str) -> list[str]:
        return [place_free(name), function_of(name), name.split(":")[0]]

    def note(self, name: str, case: str) -> None:
        self.catches.update((likeness, case) for likeness in self.likenesses(name))

    def verdict(self, mutant: Mutant, library: Path) -> tuple[str, str]:
        reaching = [case.name for case in self.cases if not mutant.body or mutant.number in case.reached]
        likenesses = self.likenesses(mutant.name)
        reaching.sort(key=lambda case: [-self.catches[likeness, case] for likeness in likenesses])
        for case in reaching:
            verdict, _ = cases.run(case, library, str(mutant.number))
            if verdict != "missed":
                self.note(mutant.name, case)
                return verdict, case
        return "missed", ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/mutants", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the mutants whose names match")
    parser.add_argument("--missed", action="store_true", help="only those that the last run missed")
    parser.add_argument("-j", "--jobs", type=int, default=8 * (os.cpu_count() or 1), help="mutants at a time")
    args = parser.parse_args()

    earlier = [line.split("\t") for line in VERDICTS.read_text().splitlines()] if VERDICTS.exists() else []
    missed = {place_free(name) for verdict, _, name, _ in earlier if verdict == "missed"}
    mutants = list_mutants()
    chosen = [
        mutant
        for mutant in mutants
        if re.search(args.pattern, mutant.name) and (not args.missed or place_free(mutant.name) in missed)
    ]
    library, viable = build_together([mutant for mutant in mutants if mutant.body])
    judge = Judge(cases.prepare(library), earlier)
    libraries = dict.fromkeys(viable, library) | {each: build_alone(each) for each in chosen if not each.body}

    def judged(mutant: Mutant) -> list[str]:
        directory = libraries.get(mutant)
        verdict, case = judge.verdict(mutant, directory) if directory else ("unviable", "")
        row = [verdict, str(mutant.number), mutant.name, case]
        print("\t".join(row) + "\n", end="", flush=True)
        return row

    # Those of one function are kept apart, so that the later ones learn from the earlier.
    chosen.sort(key=lambda mutant: mutant.number % 16)
    with ThreadPoolExecutor(args.jobs) as threads:
        rows = list(threads.map(judged, chosen))
    renewed = {place_free(name) for _, _, name, _ in rows}
    rows += [row for row in earlier if place_free(row[2]) not in renewed and len(chosen) < len(mutants)]
    VERDICTS.write_text("".join("\t".join(row) + "\n" for row in sorted(rows, key=lambda row: int(row[1]))))
    print(", ".join(f"{count} {verdict}" for verdict, count in Counter(row[0] for row in rows).most_common()))


main()
