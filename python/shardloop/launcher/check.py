"""`shardloop check`: the TensorFlow names that programs use and we lack."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from shardloop import exports
from shardloop.absences import advice
from shardloop.exports import Package
from shardloop.launcher.dialect import dialect_of
from shardloop.launcher.uses import Branch, Module, Scanner, Use


class Finding(NamedTuple):
    piece: str
    line: int
    name: str
    advice: str
    # Whether the program has another way, for when the name is missing.
    is_optional: bool


@dataclass
class Report:
    findings: set[Finding] = field(default_factory=set)
    faults: set[str] = field(default_factory=set)
    files: set[Path] = field(default_factory=set)
    dialects: set[int] = field(default_factory=set)

    def missing(self) -> set[str]:
        return {finding.name for finding in self.findings if not finding.is_optional}

    def status(self) -> int:
        return 2 if self.faults else 1 if self.missing() else 0

    def lines(self) -> Iterator[str]:
        for found in sorted(self.findings, key=lambda f: (_natural(f.piece), f)):
            remark = "optional, since the program has a fallback" if found.is_optional else None
            yield f"{_near(found.piece)}:{found.line}: no {found.name}: {remark or found.advice}"
        for fault in sorted(self.faults, key=_natural):
            yield f"not checked: {_near(fault)}"
        if self.files:
            dialects = " and ".join(map(str, sorted(self.dialects)))
            files, names = _count(len(self.files), "file"), _count(len(self.missing()), "name")
            limit = " in what could be read" if self.faults else ""
            yield f"{files}, as TensorFlow {dialects}: {names} missing{limit}"


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'s' * (number > 1)}"


def _natural(text: str) -> list[Any]:
    """A key that puts cell 9 before cell 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", text))]


def _near(text: str) -> str:
    """With a path under the working folder made relative to it."""
    return re.sub(rf"(^|(?<= )){re.escape(os.getcwd())}/", "", text, count=1)


@functools.cache
def _lacking(dialect: int, path: str) -> str | None:
    """Advice, if we lack `path`. What an instance holds, such as a flag, is the program's."""
    root, *parts = path.split(".")
    found: Any = Package(dialect, "") if root == "tensorflow" else Package(1, root)
    for index, part in enumerate(parts):
        if isinstance(found, Package):
            name = f"{found.path}.{part}".lstrip(".")
            is_own = part in ("__all__", "__dict__") or hasattr(ModuleType(""), part)
            if is_own or name in exports.VERSION_NAMES[found.dialect]:
                return None
            try:
                found = exports.find(found.dialect, name)
            except KeyError:
                return advice(found.dialect, ".".join([name, *parts[index + 1 :]]), dialect)
        elif not isinstance(found, type | ModuleType):
            return None
        elif hasattr(found, part):
            found = getattr(found, part)
        else:
            return f"its {parts[index - 1]} lacks that attribute"
    return None


def _findings(modules: Sequence[Module], dialect: int) -> Iterator[Finding]:
    patched = tuple(f"{path}." for module in modules for path in module.patched)
    lacked: dict[Use, str] = {}
    for use in (use for module in modules for use in module.uses):
        if f"{use.path}.".startswith(patched):
            continue
        if (why := _lacking(dialect, use.path)) and all(_lacking(dialect, p) for p in use.others):
            lacked[use] = why
    blocked = {use.branch for use in lacked}
    optional = {
        use
        for use in lacked
        if use.branch and Branch(use.branch.choice, not use.branch.is_first) not in blocked
    }
    # A variable that was to stand for an optional name holds the fallback instead.
    replaced = {use.path for use in optional}
    for use, why in lacked.items():
        if use.alias not in replaced:
            name = re.sub(r"^tensorflow\.", "tf.", use.path)
            yield Finding(use.piece, use.line, name, why, use in optional)


def _programs_in(folder: str, faults: set[str]) -> Iterator[Path]:
    def note(error: OSError) -> None:
        faults.add(f"cannot open {error.filename}: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=note):
        # Hidden folders hold copies, and an environment holds other people's packages.
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and name not in ("site-packages", "__MACOSX")
            if not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
        ]
        for name in files:
            if name.lower().endswith((".py", ".ipynb")) and not name.startswith("."):
                yield Path(parent, name)


def check(paths: Sequence[str], dialect: int | None = None) -> Report:
    """Without a `dialect`, each program has the one that `run` would choose, as do its imports."""
    report = Report()
    files: list[Path] = []
    for path in paths:
        found = list(_programs_in(path, report.faults)) if os.path.isdir(path) else [Path(path)]
        if not found:
            report.faults.add(f"{path} holds no .py or .ipynb file")
        files += [Path(os.path.realpath(file)) for file in found]

    scanners = {file.parent: Scanner(file.parent) for file in files}
    reached = {file: scanners[file.parent].file(file).with_imports() for file in files}
    names = {module: file for s in scanners.values() for file, module in s.files().items()}
    # A program reaches more than any module that it imports, and so comes before it.
    for file in sorted(reached, key=lambda file: (-len(reached[file]), file)):
        if file in report.files:
            continue
        modules = reached[file]
        chosen = dialect or dialect_of(modules[0])
        report.findings.update(_findings(modules, chosen))
        report.faults.update(fault for module in modules for fault in module.faults)
        report.files.update(names[module] for module in modules if names[module].is_file())
        if any(module.uses for module in modules):
            report.dialects.add(chosen)
    report.dialects = report.dialects or {dialect or 2}
    return report
