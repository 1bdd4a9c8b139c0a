"""The state of one lowering: where statements go, temporaries, check sites and the current line."""

import ast
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from sublocale.lang.compiler import ir
from sublocale.lang.compiler.body import Site
from sublocale.lang.compiler.forms import Field, Message, Scalar
from sublocale.lang.compiler.ir import INDEX, Const, Expr, Op, Type, Var
from sublocale.lang.compiler.promotion import fits, literals
from sublocale.lang.compiler.source import Source
from sublocale.lang.compiler.values import Value
from sublocale.runtime.errors import CompileError
from sublocale.runtime.lines import quoted

_MOST_STATEMENTS = 100_000
_LARGEST_EXPRESSION = 128  # nodes


def constant(value: Any, type_: Type) -> Const:
    return Const(float(value) if type_.is_float else int(value), type_)


def compare(name: str, a: Expr, b: Expr | int) -> Op:
    """For operands of one type."""
    return Op(name, (a, constant(b, a.type) if isinstance(b, int) else b), Type.PY_BOOL)


def apply(name: str, a: Expr, *others: Expr | float) -> Op:
    """For an operation whose operands and result all have one type."""
    return Op(name, (a, *(constant(b, a.type) if isinstance(b, int | float) else b for b in others)), a.type)


def exact(name: str, a: Expr, b: Expr | int) -> Expr:
    """Arithmetic on positions, which cannot overflow."""
    return Op(name, (a, constant(b, INDEX) if isinstance(b, int) else b), INDEX, exact=True)


def select(test: Expr, a: Expr, b: Expr) -> Op:
    return Op("select", (test, a, b), a.type)


class Builder:
    # Lowers a call of one of our own plain Python functions. Whoever makes a builder provides it.
    library: Callable[..., Value]

    def __init__(self, source: Source, ndim: int) -> None:
        self.source = source
        self.ndim = ndim
        self.needs_block = ""
        self.node: ast.AST = source.node
        self.callers: list[tuple[Source, ast.AST]] = []  # of the function being inlined, outermost first
        self.inlining: list[object] = []  # one for each of the callers
        self.block: ir.Block = []
        self.sites: list[Site] = []
        self.messages: list[Message] = []
        self.captured: set[str] = set()  # the names of scalars that come from outside
        self.flags: set[str] = set()  # the names of variables to drop if nothing reads them
        self.settled: dict[ast.AST, list[Any]] = {}  # for each inner loop, the types that its lowerings came to
        self._numbers = itertools.count(1)
        self._emitted = 0

    def location(self, node: ast.AST | None = None) -> tuple[str, str]:
        """The user's file and line number, and the lines to quote: this one, then the calls that led to it."""
        frames = [(self.source, node or self.node), *reversed(self.callers)]
        users = [frame for frame in frames if not frame[0].ours] or frames
        return quoted((source.where(at), source.text(at)) for source, at in users)

    def error(self, message: str, node: ast.AST | None = None) -> CompileError:
        where, lines = self.location(node)
        return CompileError(f"{where}: {message}{lines}")

    def site(self, error: type[BaseException], message: Message) -> int:
        self.sites.append(Site(error, message, *self.location()))
        return len(self.sites)

    @contextmanager
    def into(self, block: ir.Block) -> Iterator[ir.Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def emit(self, statement: ir.Statement) -> None:
        self._emitted += 1
        if self._emitted > _MOST_STATEMENTS:
            raise self.error(
                f"this loop is too large to compile: it has over {_MOST_STATEMENTS:,} steps, once each call of a "
                "function is replaced by its body. Repeat work with an inner for loop, or split the loop in parts."
            )
        self.block.append(statement)

    def fresh_name(self, stem: str = "t") -> str:
        return f"{stem}#{next(self._numbers)}"

    def copy(self, value: Expr) -> Var:
        """A temporary with the value as it is now."""
        temporary = Var(self.fresh_name(), value.type, literals(value))
        self.emit(ir.Assign(temporary, self.cast(value, value.type)))
        return temporary

    def held(self, value: Expr) -> Expr:
        """The value as it is now, whatever is assigned next."""
        return value if isinstance(value, Const) else self.copy(value)

    def reusable(self, value: Expr) -> Expr:
        """The value in a form that may be used several times, or not at all, within this statement."""
        return value if isinstance(value, Const | Var) else self.copy(value)

    def shallow(self, value: Expr) -> Expr:
        """For a link of a chain that may be long. Later steps recurse into expressions, so none may grow deep."""
        beyond = itertools.islice(ir.nodes_in(value), _LARGEST_EXPRESSION, None)
        return self.copy(value) if next(beyond, None) else value

    def checked(
        self,
        name: Literal["index", "floordiv", "mod", "within", "nonzero"],
        args: tuple[Expr, ...],
        error: type[Exception],
        message: str,
    ) -> ir.Checked:
        """ "{value}" in the message stands for the first operand, and "{size}" after it for the second."""
        pieces = re.split(r"\{(value|size)\}", message)
        parts = (Field(Scalar(args[0].type)) if k % 2 else piece for k, piece in enumerate(pieces))
        return ir.Checked(name, args, args[0].type, self.site(error, Message(tuple(parts))))

    def within(self, value: Expr, low: int, high: int, error: type[Exception], message: str) -> ir.Checked:
        least, most = value.type.limits
        bounds = constant(max(low, least), value.type), constant(min(high, most), value.type)
        return self.checked("within", (value, *bounds), error, message)

    def cast(self, value: Expr, to: Type) -> Expr:
        """Convert as `astype` does. Integers wrap."""
        if isinstance(value, Const) and (folded := self._cast_constant(value, to)):
            return folded
        if value.type.dtype == to.dtype:
            return replace(value, type=to)
        if to.is_bool:
            return Op("ne", (value, constant(0, value.type)), to)
        if value.type.is_float and to is Type.UINT64:
            value = self.reusable(value)
            wrapped = Op("cast", (Op("cast", (value,), Type.INT64),), to)
            return select(compare("lt", value, 0), wrapped, Op("cast", (value,), to))
        if value.type.is_float and to.is_integer and to.bits < 64:
            value = Op("cast", (value,), Type.INT64)
        return Op("cast", (value,), to)

    def _cast_constant(self, value: Const, to: Type) -> Const | None:
        number = value.value
        if to.is_bool:
            return Const(int(bool(number)), to)
        if to.is_float:
            return constant(number, to) if to.bits == 64 and abs(number) < 2**1023 else self._narrowed(number, to)
        if isinstance(number, int):
            if fits((number, number), to):
                return Const(number, to)
            if not fits((number, number), value.type):
                shown = number if number.bit_length() <= 128 else "this int"
                raise self.error(f"{shown} does not fit in a loop's 64-bit int. Write it as np.uint64 or a float.")
        return None

    def _narrowed(self, number: float, to: Type) -> Const:
        try:
            with np.errstate(over="ignore"):
                return Const(float(to.dtype.type(float(number))), to)
        except OverflowError:
            raise self.error("this int is too large for a float.") from None

    def convert(self, value: Expr, to: Type) -> Expr:
        """Convert as NumPy does an operand: a Python int must fit."""
        if (
            value.type is Type.PY_INT
            and to.is_integer
            and to.dtype != value.type.dtype
            and not fits(literals(value), to)
        ):
            message = f"the Python int {{value}} does not fit in {to}"
            value = self.within(self.cast(value, Type.PY_INT), *to.limits, OverflowError, message)
        return self.cast(value, to)

    def narrow(self, value: Expr, to: Type) -> Expr:
        """Convert for a store or an explicit type: a computed int wraps, but one written or captured must fit."""
        given = literals(value) or (isinstance(value, Var) and value.name in self.captured)
        return self.convert(value, to) if given else self.cast(value, to)

    def truth(self, value: Expr) -> Expr:
        return self.cast(value, Type.PY_BOOL)
