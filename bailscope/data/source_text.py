"""Read the strings in a published Python file from its syntax tree. None of it is executed."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from bailscope.data import public, tables

_TEXT_METHODS = ("strip", "lower", "startswith")


class SourceText:
    """The constants of these public sets, and the functions that only choose among constants.

    Anything else in them raises `LookupError` when it is asked for.
    """

    def __init__(self, *sets: str) -> None:
        trees = (ast.parse(tables.read_text(public.fetch(name))) for name in sets)
        self.constants: dict[str, Any] = {}
        self._functions: dict[str, ast.FunctionDef] = {}
        for statement in (each for tree in trees for each in tree.body):
            if isinstance(statement, ast.FunctionDef):
                self._functions[statement.name] = statement
            elif isinstance(statement, ast.Assign):
                with suppress(LookupError):
                    self._returned([statement], self.constants)

    def result(self, function: str, *arguments: Any, **known: Any) -> Any:
        """What a function would return. It does not assign the variables that are `known`."""
        found = self._functions[function]
        given = dict(zip((each.arg for each in found.args.args), arguments, strict=True))
        body = [each for each in found.body if _assigned(each) not in known]
        return self._returned(body, self.constants | given | known)

    def _returned(self, body: Sequence[ast.stmt], names: dict[str, Any]) -> Any:
        for statement in body:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    names[name] = self._value(value, names)
                case ast.Return(ast.expr() as value):
                    return self._value(value, names)
                case ast.If(test, then, otherwise):
                    branch = then if self._value(test, names) else otherwise
                    if (found := self._returned(branch, names)) is not None:
                        return found
                case _:
                    raise LookupError(ast.unparse(statement))
        return None

    def _value(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        def of(part: Any) -> Any:
            return self._value(part, names)

        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return names[name]
            case ast.List(parts) | ast.Tuple(parts):
                return list(map(of, parts))
            case ast.Dict(keys, values):
                return dict(zip(map(of, keys), map(of, values), strict=True))
            case ast.JoinedStr(parts):
                return "".join(map(of, parts))
            case ast.FormattedValue(inner, -1, None):
                return of(inner)
            case ast.BoolOp(ast.Or(), parts):
                return any(map(of, parts))
            case ast.UnaryOp(ast.Not(), inner):
                return not of(inner)
            case ast.Compare(left, [ast.Eq()], [right]):
                return of(left) == of(right)
            case ast.Compare(left, [ast.In()], [right]):
                return of(left) in of(right)
            case ast.Call(ast.Attribute(text, method), given, []) if method in _TEXT_METHODS:
                return getattr(str, method)(of(text), *map(of, given))
            case ast.Call(ast.Name(function), given, []):
                return self.result(function, *map(of, given))
        raise LookupError(ast.unparse(node))


def _assigned(statement: ast.stmt) -> str | None:
    return ast.unparse(statement.targets[0]) if isinstance(statement, ast.Assign) else None
