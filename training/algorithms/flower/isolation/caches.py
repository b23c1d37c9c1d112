"""Finds the code with which an app fills a cache, so that its clients need not each load the same data.

That is a function under `functools.cache` or `lru_cache`, and a block of the form `if DATA is None: DATA = ...`,
`if key not in CACHE: CACHE[key] = ...` or `if not CACHE: CACHE.update(...)`. The block becomes a function. Each such
function is wrapped in the builtin `SHARE`, and otherwise the code means what it did.
"""

import ast
from collections import Counter
from collections.abc import Iterable

SHARE = "_gradwave_share"
_FILL = "_fill_cache"
_TIED_TO_ITS_FUNCTION = ast.Return, ast.Yield, ast.YieldFrom, ast.Break, ast.Continue, ast.Global, ast.Nonlocal


def marked(module: ast.Module) -> ast.Module:
    for function in [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)]:
        if function.decorator_list and _is_caching(function.decorator_list[-1]):
            function.decorator_list.append(ast.copy_location(ast.Name(SHARE, ast.Load()), function))
        declared = [name for node in function.body if isinstance(node, ast.Global) for name in node.names]
        for block in function.body:
            if isinstance(block, ast.If) and _fills(block) and _stands_alone(block, function, declared):
                block.body = _as_function(block, declared)
    return module


def _is_caching(decorator: ast.expr) -> bool:
    name = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)
    return name.removeprefix("functools.") in ("cache", "lru_cache")


def _fills(block: ast.If) -> bool:
    match block.test:
        case (
            ast.Compare(ast.Name(cache), [ast.Is()], [ast.Constant(None)])
            | ast.Compare(_, [ast.NotIn()], [ast.Name(cache)])
            | ast.UnaryOp(ast.Not(), ast.Name(cache))
        ):
            return cache in map(_written, _nodes(block.body))
    return False


def _written(node: ast.AST) -> str | None:
    match node:
        case (
            ast.Name(name, ast.Store())
            | ast.Subscript(ast.Name(name), _, ast.Store())
            | ast.Attribute(ast.Name(name), "update")
        ):
            return name
    return None


def _stands_alone(block: ast.If, function: ast.FunctionDef, declared: list[str]) -> bool:
    """Whether the block can be a function: it does not jump, and no other code knows its local variables."""
    inside = _nodes(block.body)
    outside = Counter(map(_name, ast.walk(function))) - Counter(map(_name, inside))
    bound = {_name(node) for node in inside if not isinstance(getattr(node, "ctx", None), ast.Load)} - {None, *declared}
    return not (
        any(isinstance(node, _TIED_TO_ITS_FUNCTION) for node in inside)
        or any(_name(node) in ("super", "locals", "vars", "eval", "exec") for node in inside)
        or any(isinstance(node, ast.AnnAssign) for node in inside)
        or bound & outside.keys()
    )


def _as_function(block: ast.If, declared: list[str]) -> list[ast.stmt]:
    header = f"global {', '.join(declared)}" if declared else "pass"
    definition, call = statements = ast.parse(f"def {_FILL}():\n    {header}\n{SHARE}({_FILL})()").body
    for node in _nodes(statements):
        ast.copy_location(node, block.test)
    assert isinstance(definition, ast.FunctionDef)
    definition.body += block.body
    return [definition, call]


def _name(node: ast.AST) -> str | None:
    """The variable that a node reads or binds."""
    if isinstance(node, ast.arg):
        return node.arg
    name = getattr(node, "id", None) or getattr(node, "asname", None) or getattr(node, "name", None)
    return name.partition(".")[0] if isinstance(name, str) else None


def _nodes(statements: Iterable[ast.stmt]) -> list[ast.AST]:
    return [node for statement in statements for node in ast.walk(statement)]
