"""Users' functions, named as "my.py:function" or "package.module:function".

Planning only parses the named file, since importing it could be slow or need another machine.
"""

import ast
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import PathFinder
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from fugaku_llm.errors import UserError, suggest
from fugaku_llm.store import sha256_of_file


def identify(use: str, options: Mapping[str, Any], *, positional: int = 0) -> str:
    """The SHA-256 of the named file, once the function is seen to exist and to take `options`.

    `positional` counts the arguments that come before the options: 1 for a stage's documents.
    """
    file, name = locate(use), _split(use)[1]
    digest = sha256_of_file(file)
    try:
        tree = ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise UserError(f"{file}, line {error.lineno or 1}: {error.msg}.") from None
    bindings = [node for node in ast.walk(tree) if _bound_name(node) in (name, "*")]
    if not bindings:
        functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        hint = suggest(name, functions) if functions else "It defines none."
        raise UserError(f"{file} has no function '{name}'. {hint}")
    # A decorator, an import or a second definition could give it any signature.
    [function, *others] = bindings
    if isinstance(function, ast.FunctionDef) and not function.decorator_list and not others:
        _check_call(use, _signature(function.args), options, positional)
    return digest


def load(use: str, digest: str) -> Callable[..., Any]:
    """Import the function, but refuse a file that has changed since `identify` gave `digest`."""
    (target, name), file = _split(use), locate(use)
    if sha256_of_file(file) != digest:
        raise UserError(f"{file} changed during the run. Run again to use the new version.")
    with blamed(use):
        if target.endswith(".py"):
            module = _run_file(file, digest)
        else:
            _make_importable(Path.cwd())
            module = importlib.import_module(target)
    function = getattr(module, name, None)
    if not callable(function):
        raise UserError(f"{file} has no function '{name}'.")
    return function


@contextmanager
def blamed(use: str) -> Iterator[None]:
    """Turn an exception from the user's code into a message with its file and line."""
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        file = locate(use)
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).resolve() == file.resolve()]
        where = f" at {file}, line {own[-1].lineno} ({own[-1].line})" if own else ""
        raise UserError(f"{use} failed{where}: {type(error).__name__}: {error}") from error


def locate(use: str) -> Path:
    """The named file, found without importing it or the packages above it."""
    target = _split(use)[0]
    if target.endswith(".py"):
        file = Path(target).expanduser()
        if not file.is_file():
            raise UserError(f"{use}: there is no file {file.absolute()}.")
        return file
    top, *below = target.split(".")
    spec = importlib.util.find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
    folders = list(spec.submodule_search_locations or []) if spec else []
    found = [Path(spec.origin)] if spec and spec.origin and not below else []
    for stem in (Path(folder, *below) for folder in folders):
        found += [stem / "__init__.py", stem.with_suffix(".py")]
    for file in found:
        if file.suffix == ".py" and file.is_file():
            return file
    raise UserError(
        f"{use}: found no Python source of module '{target}'. Install it, or name a file, "
        'as in "my.py:function".'
    )


def _split(use: str) -> tuple[str, str]:
    target, _, name = (piece.strip() for piece in use.rpartition(":"))
    is_module = all(part.isidentifier() for part in target.split("."))
    if not name.isidentifier() or not (is_module or target.endswith(".py")):
        raise UserError(f'Write "{use}" as "my.py:function" or "package.module:function".')
    return target, name


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Name(id=name, ctx=ast.Store()):
            return name
        case ast.alias():
            return node.asname or node.name
    return None


def _signature(arguments: ast.arguments) -> Signature:
    """The parsed signature, with None for every default."""
    ordered = [*arguments.posonlyargs, *arguments.args]
    required = len(ordered) - len(arguments.defaults)
    rows: list[tuple[str, Any, bool]] = [
        (argument.arg, Parameter.POSITIONAL_OR_KEYWORD, index >= required)
        for index, argument in enumerate(ordered)
    ]
    if arguments.vararg:
        rows.append((arguments.vararg.arg, Parameter.VAR_POSITIONAL, False))
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        rows.append((argument.arg, Parameter.KEYWORD_ONLY, default is not None))
    if arguments.kwarg:
        rows.append((arguments.kwarg.arg, Parameter.VAR_KEYWORD, False))
    return Signature(
        [Parameter(n, k, default=None if optional else Parameter.empty) for n, k, optional in rows]
    )


def _check_call(
    use: str, signature: Signature, options: Mapping[str, Any], positional: int
) -> None:
    parameters = list(signature.parameters.values())[positional:]
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        names = [parameter.name for parameter in parameters]
        for key in sorted(options.keys() - names):
            hint = suggest(key, names) if names else "It takes none."
            raise UserError(f"{use} has no option '{key}'. {hint}")
    try:
        signature.bind(*[None] * positional, **options)
    except TypeError as error:
        form = "(documents, **options)" if positional else "(**options)"
        raise UserError(f"{use} cannot be called as {form}: {error}.") from None


def _make_importable(folder: Path) -> None:
    # Last, so that a user's tokenize.py or datasets/ does not hide the real one.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _run_file(file: Path, digest: str) -> Any:
    name = f"_user_{digest[:16]}"
    if name not in sys.modules:
        _make_importable(file.absolute().parent)
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = str(file.absolute())
        try:
            # Not through importlib, whose bytecode cache misses a same-size edit within a second.
            exec(compile(file.read_bytes(), module.__file__, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
