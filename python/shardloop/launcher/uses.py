"""Finds where a program uses TensorFlow's names, without running it."""

import ast
import builtins
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from shardloop import exports
from shardloop.launcher.source import Piece, SourceError, parse, read_program

# What variables stand for: dotted paths, such as "tensorflow.nn".
_Aliases = dict[str, str]
_ROOTS = ("tensorflow", *exports.ROOTS)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ABSENCES = {"AttributeError", "ImportError", "ModuleNotFoundError"}


class Branch(NamedTuple):
    """One of the two sides of a `try` or an `if` that chooses by what TensorFlow has."""

    choice: ast.AST
    is_first: bool


class Use(NamedTuple):
    path: str
    piece: str
    line: int
    branch: Branch | None = None
    # What the variable that it starts with stands for.
    alias: str = ""
    # After several `import *`, the other paths that the name may mean.
    others: tuple[str, ...] = ()


@dataclass(eq=False)
class Module:
    uses: list[Use] = field(default_factory=list)
    # The paths that it assigns to, and so provides by itself.
    patched: set[str] = field(default_factory=set)
    # Why some or all of it could not be read.
    faults: list[str] = field(default_factory=list)
    imports: list["Module"] = field(default_factory=list)
    aliases: _Aliases = field(default_factory=dict)

    def with_imports(self) -> list["Module"]:
        reached = [self]
        for module in reached:
            reached += [other for other in dict.fromkeys(module.imports) if other not in reached]
        return reached


class Scanner:
    """Reads the programs of one folder, following their imports within it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._modules: dict[Path, Module] = {}

    def program(self, pieces: Sequence[Piece]) -> Module:
        module = Module()
        _Reader(self, module, self.folder).read(pieces)
        return module

    def file(self, file: Path) -> Module:
        file = file.resolve()
        if file not in self._modules:
            module = self._modules[file] = Module()
            try:
                _Reader(self, module, file.parent).read(read_program(str(file)))
            except SourceError as error:
                module.faults.append(str(error))
        return self._modules[file]

    def files(self) -> dict[Path, Module]:
        """All that have been read."""
        return dict(self._modules)


def _steps(node: ast.AST, aliases: _Aliases) -> list[str]:
    """What an expression's variable stands for, and the attributes after it. Or else nothing."""
    attributes: list[str] = []
    while True:
        match node:
            case ast.Attribute(value=inner, attr=name):
                pass
            case ast.Call(ast.Name("getattr"), [inner, ast.Constant(str(name))]):
                pass
            case ast.Name(id=name) if name in aliases:
                return [aliases[name], *attributes]
            case _:
                return []
        attributes.insert(0, name)
        node = inner


def _dotted(node: ast.AST, aliases: _Aliases) -> str:
    return ".".join(_steps(node, aliases))


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return None


def _expects_absence(node: ast.Try) -> bool:
    """A handler for everything counts only around definitions: around more, it is for the work."""
    defines = all(isinstance(x, ast.Import | ast.ImportFrom | ast.Assign) for x in node.body)
    for handler in node.handlers:
        kinds = ast.walk(handler.type or ast.Name("Exception"))
        caught = {kind.id for kind in kinds if isinstance(kind, ast.Name)}
        handles = bool(caught & _ABSENCES) or (defines and "Exception" in caught)
        if handles and not isinstance(handler.body[-1], ast.Raise):
            return True
    return False


def _asks_what_exists(test: ast.AST, aliases: _Aliases) -> bool:
    for node in ast.walk(test):
        match node:
            case ast.Call(ast.Name("hasattr" | "dir"), [subject, *_]) if _dotted(subject, aliases):
                return True
            case ast.Attribute(attr="__version__" | "VERSION") if _dotted(node, aliases):
                return True
    return False


class _Place(NamedTuple):
    piece: str
    aliases: _Aliases
    branch: Branch | None = None
    # What an `except` block binds is for when the first choice is missing.
    in_handler: bool = False
    # What a function there sees, if not `aliases`: a class's own names are hidden from its methods.
    enclosing: _Aliases | None = None


_Visits = list[tuple[ast.AST, _Place]]


class _Reader:
    """Fills in one module. It keeps its own stack, since long expressions are deep."""

    def __init__(self, scanner: Scanner, module: Module, folder: Path) -> None:
        self._scanner, self._module, self._folder = scanner, module, folder
        self._functions: deque[tuple[ast.AST, _Place]] = deque()
        self._bound = set(dir(builtins))
        self._bare: list[Use] = []
        self._starred: list[str] = []

    def read(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            try:
                self._walk([(parse(piece), _Place(piece.name, self._module.aliases))])
            except SyntaxError as error:
                where = f"{piece.name}:{error.lineno}"
                self._module.faults.append(f"{where}: it is not valid Python 3: {error.msg}")
            except (RecursionError, MemoryError):
                self._module.faults.append(f"{piece.name}: it is nested too deeply for Python")
        # A body runs after the code around it, and so sees what that imports later.
        while self._functions:
            self._function(*self._functions.popleft())
        self._attribute_bare_names()

    def _walk(self, visits: _Visits) -> None:
        pending = visits[::-1]
        while pending:
            pending += self._visit(*pending.pop())[::-1]

    def _function(self, node: ast.AST, place: _Place) -> None:
        assert isinstance(node, _FUNCTIONS)
        aliases = dict(place.aliases if place.enclosing is None else place.enclosing)
        for argument in ast.iter_child_nodes(node.args):
            if isinstance(argument, ast.arg):
                aliases.pop(argument.arg, None)
                self._bound.add(argument.arg)
        body: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
        self._walk([(x, _Place(place.piece, aliases, place.branch)) for x in body])
        for shared in (x for x in body if isinstance(x, ast.Global)):
            self._module.aliases.update({n: aliases[n] for n in shared.names if n in aliases})

    def _visit(self, node: ast.AST, place: _Place) -> _Visits:
        """Gives what is left to visit of the node, in the order in which it runs."""
        if isinstance(node, ast.expr) and (path := _dotted(node, place.aliases)):
            if isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
                self._use_expression(node, place)
                return []
            if isinstance(node, ast.Attribute):
                self._module.patched.add(path)
                return [(node.value, place)]
        if name := _bound_by(node):
            self._bind(name, None, place)
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                self._bare.append(Use(name, place.piece, node.lineno, place.branch))
            case ast.Import():
                self._import(node, place)
                return []
            case ast.ImportFrom():
                self._import_from(node, place)
                return []
            case ast.Assign(targets=targets, value=value):
                return self._assign(targets, value, place)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return [(node.annotation, place), *self._assign([target], value, place)]
        return self._parts(node, place)

    def _parts(self, node: ast.AST, place: _Place) -> _Visits:
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, _FUNCTIONS):
            self._functions.append((node, place))
            arguments = [x for x in ast.iter_child_nodes(node.args) if isinstance(x, ast.arg)]
            early = [*node.args.defaults, *node.args.kw_defaults, getattr(node, "returns", None)]
            early += [*getattr(node, "decorator_list", ()), *(x.annotation for x in arguments)]
            return [(x, place) for x in early if x]
        if isinstance(node, _COMPREHENSIONS):
            inside = place._replace(aliases=dict(place.aliases), in_handler=False)
            return [(x, inside) for x in sorted(parts, key=lambda x: x not in node.generators)]
        if isinstance(node, ast.ClassDef):
            enclosing = place.aliases if place.enclosing is None else place.enclosing
            inside = place._replace(aliases=dict(place.aliases), enclosing=enclosing)
            return [(x, inside if x in node.body else place) for x in parts]
        if isinstance(node, ast.ExceptHandler):
            return [(x, place._replace(in_handler=True)) for x in parts]
        if isinstance(node, ast.Try) and _expects_absence(node):
            return _choice(node, [*node.body, *node.orelse], node.handlers, place)
        if isinstance(node, ast.If) and _asks_what_exists(node.test, place.aliases):
            return _choice(node, node.body, node.orelse, place)
        if isinstance(node, ast.IfExp) and _asks_what_exists(node.test, place.aliases):
            return _choice(node, [node.body], [node.orelse], place)
        return [(x, place) for x in parts]

    def _use(self, path: str, line: int, place: _Place) -> None:
        self._module.uses.append(Use(path, place.piece, line, place.branch))

    def _use_expression(self, node: ast.expr, place: _Place) -> None:
        steps = _steps(node, place.aliases)
        self._module.uses.append(
            Use(".".join(steps), place.piece, node.lineno, place.branch, alias=steps[0])
        )

    def _bind(self, name: str, path: str | None, place: _Place) -> None:
        self._bound.add(name)
        if place.in_handler and name in place.aliases:
            return
        place.aliases.pop(name, None)
        if path:
            place.aliases[name] = path

    def _assign(self, targets: Sequence[ast.expr], value: ast.expr, place: _Place) -> _Visits:
        path = _dotted(value, place.aliases)
        if not path:
            return [(x, place) for x in (value, *targets)]
        self._use_expression(value, place)
        for target in targets:
            if isinstance(target, ast.Name):
                self._bind(target.id, path, place)
        return [(x, place) for x in targets if not isinstance(x, ast.Name)]

    def _import(self, node: ast.Import, place: _Place) -> None:
        for item in node.names:
            root = item.name.partition(".")[0]
            if root in _ROOTS:
                self._use(item.name, item.lineno, place)
                self._bind(item.asname or root, item.name if item.asname else root, place)
            else:
                self._local(self._scanner.folder, item.name)
                self._bind(item.asname or root, None, place)

    def _import_from(self, node: ast.ImportFrom, place: _Place) -> None:
        source = node.module or ""
        is_ours = node.level == 0 and source.partition(".")[0] in _ROOTS
        up = [".."] * (node.level - 1)
        base = self._folder.joinpath(*up) if node.level else self._scanner.folder
        theirs = {} if is_ours else self._local(base, source)
        for item in node.names:
            name = item.asname or item.name
            if is_ours and name == "*":
                self._use(source, item.lineno, place)
                self._starred.append(source)
            elif is_ours:
                self._use(f"{source}.{item.name}", item.lineno, place)
                self._bind(name, f"{source}.{item.name}", place)
            elif name == "*":
                self._starred.append("")
                for alias, path in list(theirs.items()):
                    self._bind(alias, path, place)
            else:
                self._bind(name, theirs.get(item.name), place)
                if item.name not in theirs:
                    self._local(base, f"{source}.{item.name}")

    def _local(self, base: Path, dotted: str) -> _Aliases:
        """Reads a module and the packages above it, if they are in `base`. Gives its aliases."""
        aliases: _Aliases = {}
        for file in _module_files(base, dotted):
            self._module.imports.append(self._scanner.file(file))
            aliases = self._module.imports[-1].aliases
        return aliases

    def _attribute_bare_names(self) -> None:
        """A name that nothing binds is TensorFlow's, unless another `import *` may have it."""
        if not self._starred or "" in self._starred or self._module.faults:
            return
        for use in self._bare:
            if use.path not in self._bound and not use.path.startswith("_"):
                path, *others = (f"{source}.{use.path}" for source in reversed(self._starred))
                self._module.uses.append(use._replace(path=path, others=tuple(others)))


def _choice(
    node: ast.AST, first: Sequence[ast.AST], second: Sequence[ast.AST], place: _Place
) -> _Visits:
    sides = {x: Branch(node, x in first) for x in (*first, *second)}
    parts = ast.iter_child_nodes(node)
    return [(x, place._replace(branch=sides.get(x, place.branch))) for x in parts]


def _module_files(base: Path, dotted: str) -> Iterator[Path]:
    for part in dotted.split("."):
        base /= part
        files = (base / "__init__.py", base.parent / f"{base.name}.py")
        yield from [file for file in files if os.path.isfile(file)][:1]
