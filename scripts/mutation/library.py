"""Builds the mutants.

Nearly all go into one library, where each function begins with a copy of its body for each of its mutants,
and `switch.rs` chooses among them. So a mutant costs no build of its own.
"""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

OUT = Path(os.environ["MUTANTS_OUT"])
LIBRARY = "libtasklane.so"
# Where a piece of a file begins and ends, in characters.
Span = tuple[int, int]


@dataclass(frozen=True)
class Mutant:
    number: int
    name: str
    file: str
    span: Span
    replacement: str
    # The braces of the outermost function around it, unless it needs a library of its own.
    body: Span | None

    def applied_to(self, text: str, within: Span) -> str:
        return text[within[0] : self.span[0]] + self.replacement + text[self.span[1] : within[1]]


def offsets(text: str, span: Any) -> Span:
    lines = [0, *accumulate(map(len, text.splitlines(keepends=True)))]
    start, end = (lines[span[side]["line"] - 1] + span[side]["column"] - 1 for side in ("start", "end"))
    return start, end


def switchable_body(text: str, function: Span) -> Span | None:
    """A constant cannot read the switch, and two copies of a body may give `impl Trait` two types."""
    # rustfmt ends a signature's last line with the brace.
    signature = re.compile(r"^[ \w()]*\bfn\b.*?\{$", re.MULTILINE | re.DOTALL).search(
        text, text.rfind("\n", 0, function[0]) + 1
    )
    assert signature
    return None if re.search("const fn|-> impl", signature[0]) else (signature.end() - 1, function[1])


def list_mutants() -> list[Mutant]:
    command = ["cargo", "mutants", "--list", "--json", "--level", "error"]
    listed = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    mutants: list[Mutant] = []
    for file, group in groupby(sorted(listed, key=lambda entry: entry["file"]), lambda entry: entry["file"]):
        text, entries = Path(file).read_text(), list(group)
        functions = sorted(
            {offsets(text, entry["function"]["span"]) for entry in entries if entry["function"]}
        )
        for entry in entries:
            span = offsets(text, entry["span"])
            outermost = next((each for each in functions if each[0] <= span[0] < each[1]), None)
            body = switchable_body(text, outermost) if outermost else None
            mutants.append(Mutant(len(mutants), entry["name"], file, span, entry["replacement"], body))
    return mutants


def switched(text: str, mutants: list[Mutant]) -> str:
    for body in sorted({mutant.body for mutant in mutants if mutant.body}, reverse=True):
        copies = "".join(
            f"\nif crate::switch::is({mutant.number}) {{ return {mutant.applied_to(text, body)}; }} // end"
            for mutant in mutants
            if mutant.body == body
        )
        text = text[: body[0] + 1] + copies + "\n" + text[body[0] + 1 :]
    # Inlined, the copies would multiply.
    return text.replace("#[inline(always)]", "")


def mutant_at(tree: Path, file: str, line: int) -> int | None:
    before = "".join((tree / file).read_text().splitlines(keepends=True)[:line])
    marks = re.findall(r"^if crate::switch::is\((\d+)\)|// end\n(?!\Z)", before, re.MULTILINE)
    return int(marks[-1]) if marks and marks[-1] else None


def build(tree: Path, changed: dict[str, str], opt_level: int) -> list[tuple[str, int]]:
    """Builds a copy of the source with these files changed. Returns the file and line of each error."""
    sources = [Path("Cargo.toml"), Path("Cargo.lock"), Path("build.rs"), *Path("src").rglob("*.rs")]
    for file, text in ({str(path): path.read_text() for path in sources} | changed).items():
        copy = tree / file
        # cargo goes by a file's time.
        if not copy.exists() or copy.read_text() != text:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text)
    # Without the checks that a release lacks.
    profile = ["debug=false", "debug-assertions=false", "panic='abort'", f"opt-level={opt_level}"]
    command = [
        "cargo",
        "rustc",
        "--quiet",
        "--target-dir=target",
        "--crate-type=cdylib",
        "--features=test-hooks",
    ]
    command += [f"--config=profile.dev.{setting}" for setting in profile]
    command += ["--message-format=short", "--", "--cap-lints=allow"]
    result = subprocess.run(command, cwd=tree, check=False, stderr=subprocess.PIPE, text=True)
    errors = [
        (file, int(line))
        for file, line in re.findall(r"^(\S+):(\d+):\d+: error", result.stderr, re.MULTILINE)
    ]
    if result.returncode and not errors:
        raise SystemExit(result.stderr)
    return errors


def build_together(mutants: list[Mutant]) -> tuple[Path, list[Mutant]]:
    """Returns the library's directory, and the mutants that compile."""
    tree = OUT / "together"
    root = {
        "src/lib.rs": Path("src/lib.rs").read_text() + "mod switch;\n",
        "src/switch.rs": Path(__file__).with_name("switch.rs").read_text(),
    }
    while True:
        changed = {
            file: switched(Path(file).read_text(), list(group))
            for file, group in groupby(mutants, lambda mutant: mutant.file)
        }
        errors = build(tree, changed | root, opt_level=1)
        if not errors:
            return tree / "target/debug", mutants
        unviable = {mutant_at(tree, *error) for error in errors} - {None}
        if not unviable:
            raise SystemExit(f"no mutant is to blame for the errors in {tree} at {errors}")
        mutants = [mutant for mutant in mutants if mutant.number not in unviable]


def build_alone(mutant: Mutant) -> Path | None:
    """Returns the library's directory, unless the mutant does not compile."""
    tree, text, directory = (
        OUT / "alone",
        Path(mutant.file).read_text(),
        OUT / "libraries" / str(mutant.number),
    )
    if build(tree, {mutant.file: mutant.applied_to(text, (0, len(text)))}, opt_level=0):
        return None
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(tree / "target/debug" / LIBRARY, directory)
    return directory
