"""What a body reads and writes, and which of its checks one launch can do without.

`Usage` holds for every launch. `prove` runs the body once over intervals, with one launch's space, array
sizes and integers. It follows tests such as `if i > 0`, and knows nothing about values loaded from arrays.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from sublocale.lang.compiler import intervals, ir
from sublocale.lang.compiler.body import Body
from sublocale.lang.compiler.intervals import Interval, hull
from sublocale.lang.compiler.ir import Checked, Const, Expr, Load, Op, Var

Box = tuple[Interval, ...]
Known = dict[str, Interval]

_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_FEW_LOADS = 8
_LARGE = 4000  # nodes
_SMALL_SUM = 16  # nodes


class Usage:
    def __init__(self, body: Body) -> None:
        statements = list(ir.statements_in(body.everything))
        nodes = list(ir.nodes_of(body.everything))
        self.reads = {node.array for node in nodes if isinstance(node, Load)}
        self.writes = ir.written_in(body.statements)
        self.atomic = {s.target.array for s in statements if isinstance(s, ir.Atomic) and not s.target.array.private}
        self.prints = any(isinstance(s, ir.Print) for s in statements)
        self.has_loops = any(isinstance(s, ir.Loop | ir.For) for s in statements)
        self.heavy = self.has_loops or len(nodes) > _LARGE
        self.slight = not (self.heavy or self.atomic or body.fold) and _is_slight(nodes)
        deciding = _deciding(statements, nodes)
        # Positions of the scalars that proofs depend on. A launch that changes one needs new proofs.
        self.deciding = [k for k, v in enumerate(body.scalars) if v.name in deciding and not v.type.is_float]
        self.swept = _swept(body, statements)


def _is_slight(nodes: list[Expr]) -> bool:
    """Whether they are sums and products of a few 32-bit elements."""
    loads = {node for node in nodes if isinstance(node, Load)}
    plain = all(
        node.name in ("add", "sub", "mul", "neg", "cast") or (node.name == "div" and isinstance(node.args[1], Const))
        for node in nodes
        if isinstance(node, Op)
    )
    return plain and len(loads) <= _FEW_LOADS and all(load.type.bits <= 32 for load in loads)


def _integer_names(node: Expr) -> set[str]:
    """The variables that an interval for this node is computed from."""
    if isinstance(node, Const | Load) or node.type.is_float:
        return set()
    return {node.name} if isinstance(node, Var) else set().union(*map(_integer_names, node.args))


def _deciding(statements: list[ir.Statement], nodes: list[Expr]) -> set[str]:
    names = set().union(*(_integer_names(node) for node in nodes if isinstance(node, Checked)))
    # Each pair: if any of the first names matters, so do all of the second.
    links = [(used := _integer_names(n), used) for n in nodes if isinstance(n, Op) and n.name in ir.COMPARISONS]
    for statement in statements:
        if isinstance(statement, ir.Assign):
            links.append(({statement.target.name}, _integer_names(statement.value)))
        elif isinstance(statement, ir.For):
            links.append(({statement.counter.name}, ir.names_in(*ir.operands(statement))))
    while more := set().union(*(then for first, then in links if first & names)) - names:
        names |= more
    return names


def feeding(names: set[str], block: ir.Block) -> set[str]:
    """With all the variables that they are computed from."""
    assignments = [s for s in ir.statements_in(block) if isinstance(s, ir.Assign)]
    while more := set().union(*(_integer_names(s.value) for s in assignments if s.target.name in names)) - names:
        names = names | more
    return names


def _certain(block: ir.Block) -> Iterator[ir.Statement]:
    """The statements that run whenever the block does, unless a check fails."""
    for statement in block:
        if isinstance(statement, ir.Section):
            yield from _certain(statement.body)
            continue
        inside = list(ir.statements_in([statement]))
        closed = {s.label for s in inside if isinstance(s, ir.Section)}
        if any(isinstance(s, ir.Leave) and s.label not in closed for s in inside):
            return
        yield statement


def _swept(body: Body, statements: list[ir.Statement]) -> set[ir.Array]:
    """Arrays of which every iteration writes one element, a different one each."""
    assignments = [s for s in statements if isinstance(s, ir.Assign)]
    counts = Counter(s.target.name for s in assignments)
    certain = list(_certain(body.statements))
    definitions = {s.target.name: s.value for s in certain if isinstance(s, ir.Assign) and counts[s.target.name] == 1}
    axes = {ir.index(axis).name: axis for axis in range(body.ndim)}
    fixed = {scalar.name for scalar in body.scalars}

    def axis_of(node: Expr) -> int | None:
        """The axis, if the node is the loop's index on it, give or take a constant or a sign."""
        match node:
            case Var(name) if name in definitions:
                return axis_of(definitions[name])
            case Var(name):
                return axes.get(name)
            case Checked("index", (value, _)):
                return axis_of(value)
            case Op("add" | "sub", (a, b)):
                moving = [x for x in (a, b) if not (ir.names_in(x) <= fixed and Load not in map(type, ir.nodes_in(x)))]
                return axis_of(moving[0]) if len(moving) == 1 else None
        return None

    stores = [s.target for s in certain if isinstance(s, ir.Store)]
    return {target.array for target in stores if set(map(axis_of, target.args)) >= set(axes.values())}


@dataclass
class Proofs:
    checked: set[int] = field(default_factory=set)  # sites that may fail
    signed: set[int] = field(default_factory=set)  # sites where an index or a division may see a negative
    from_zero: set[int] = field(default_factory=set)  # sites of indices that may be 0, so 0 is within the boxes
    read: dict[ir.Array, Box] = field(default_factory=dict)  # no element outside these is touched
    written: dict[ir.Array, Box] = field(default_factory=dict)
    accesses: list[tuple[Load, Box, bool]] = field(default_factory=list)  # each one, and whether it writes
    reserved: dict[ir.Array, tuple[int, int]] = field(default_factory=dict)  # the most elements, and the site
    shapes: dict[ir.Array, Box] = field(default_factory=dict)  # the least and greatest sizes of shared arrays

    def fills(self, usage: Usage, array: ir.Array, iterations: int) -> bool:
        """Whether every element of the array's written box is sure to be written."""
        volume = math.prod(high - low + 1 for low, high in self.written[array])
        return array in usage.swept and not self.checked and not self.signed and volume == iterations


def _either(paths: list[Known | None]) -> Known | None:
    reached = [known for known in paths if known is not None]
    if not reached:
        return None
    result = reached[0]
    for known in reached[1:]:
        result = {name: a if a is (b := known[name]) else hull(a, b) for name, a in result.items() if name in known}
    return result


def _sum_text(node: Expr) -> str:
    """Of a small sum or product of variables and constants, and otherwise empty."""

    def text(inner: Expr) -> str:
        if isinstance(inner, Op) and inner.name in ("add", "sub", "mul"):
            return f"{inner.name} {inner.type.name}"
        return f"{inner.name}" if isinstance(inner, Var) else repr(inner.value) if isinstance(inner, Const) else ""

    parts = list(map(text, islice(ir.nodes_in(node), _SMALL_SUM)))
    return " ".join(parts) if 1 < len(parts) < _SMALL_SUM and all(parts) and node.type.is_integer else ""


class _Prover:
    """A variable missing from `Known` can be anything. None stands for a point that is never reached.

    `Known` also has the sums that tests have bounded, by their text, and "x = text" while a variable holds one.
    """

    def __init__(self) -> None:
        self.proofs = Proofs()
        self._leaving: dict[str, list[Known | None]] = {}
        self._jumps: list[dict[str, list[Known | None]]] = []
        self._mentions: defaultdict[str, set[str]] = defaultdict(set)  # the keys that name each variable
        self._sums: defaultdict[str, set[str]] = defaultdict(set)  # those that each variable has held

    def _mention(self, key: str, *nodes: Expr) -> None:
        for name in ir.names_in(*nodes):
            self._mentions[name].add(key)

    def _forget(self, name: str, known: Known) -> None:
        for key in (name, *self._mentions[name]):
            known.pop(key, None)

    def _assign(self, target: Var, value: Expr, known: Known) -> None:
        interval = self.value(value, known)
        self._forget(target.name, known)
        known[target.name] = interval
        if (text := _sum_text(value)) and target.name not in ir.names_in(value):
            self._sums[target.name].add(text)
            self._mention(text, value)
            self._mention(key := f"{target.name} = {text}", target, value)
            known[key] = interval

    def value(self, node: Expr, known: Known) -> Interval:
        """Meaningless for a float, but it still visits the accesses inside."""
        if isinstance(node, Var):
            return known.get(node.name, node.type.limits)
        if isinstance(node, Const):
            return (node.value, node.value) if isinstance(node.value, int) else node.type.limits
        if isinstance(node, Load):
            self._touch(self.proofs.read, node, known)
            return node.type.limits
        if isinstance(node, Op) and node.name == "select":
            test, *choices = node.args
            for operand in node.args:  # all are evaluated, whatever the test says
                if any(isinstance(inner, Load | Checked) for inner in ir.nodes_in(operand)):
                    self.value(operand, known)
            if node.type.is_float:
                return node.type.limits
            cases = [(self.assume(test, truth, known), x) for truth, x in zip((True, False), choices, strict=True)]
            values = [self.value(x, case) for case, x in cases if case is not None] or [node.type.limits]
            return hull(values[0], values[-1])
        args = [self.value(operand, known) for operand in node.args]
        if isinstance(node, Checked):
            return self._check(node, args)
        if node.type.is_float or node.args[0].type.is_float:
            return node.type.limits
        if node.name == "cast":
            return intervals.within(args[0], node.type)
        result = intervals.operate(node.name, args[0], args[-1], node.type)
        tested = result != node.type.limits and known.get(_sum_text(node))  # a proof also says that nothing wrapped
        return (tested and intervals.satisfying("eq", result, tested)) or result

    def _check(self, node: Checked, args: list[Interval]) -> Interval:
        (low, high), other = args[0], args[-1]
        if node.name == "index":
            safe, signed = -other[0] <= low and high < other[0], low < 0
            result = hull(*(intervals.wrapped_index(args[0], size) for size in other))
            if result[0] == 0:
                self.proofs.from_zero.add(node.site)
        elif node.name == "within":
            safe, signed, result = args[1][0] <= low and high <= other[0], False, args[0]
        elif node.name == "nonzero":
            safe, signed, result = not low <= 0 <= high, False, args[0]
        else:
            safe, signed = not other[0] <= 0 <= other[1], low < 0 or other[0] < 0
            result = intervals.operate(node.name, args[0], other, node.type)
        if not safe and node.site != ir.SAFE:
            self.proofs.checked.add(node.site)
        if signed:
            self.proofs.signed.add(node.site)
        return result

    def _touch(self, boxes: dict[ir.Array, Box], element: Load, known: Known) -> None:
        box = tuple(self.value(index, known) for index in element.args)
        self.proofs.accesses.append((element, box, boxes is self.proofs.written))
        boxes[element.array] = tuple(map(hull, box, boxes.get(element.array, box)))

    def assume(self, test: Expr, truth: bool, known: Known | None) -> Known | None:
        """What is known once the test has come out that way."""
        if known is None:
            return None
        match test:
            case Op("not", (operand,)):
                return self.assume(operand, not truth, known)
            case Op("and" | "or" as name, (a, b)):
                if (name == "and") == truth:
                    return self.assume(b, truth, self.assume(a, truth, known))
                return _either([self.assume(a, truth, known), self.assume(b, truth, known)])
            case Op(name, (a, b)) if name in ir.COMPARISONS and not a.type.is_float:
                name = name if truth else _NEGATED[name]
                x, y = self.value(a, known), self.value(b, known)
                known = self._narrow(a, intervals.satisfying(name, x, y), known)
                return self._narrow(b, intervals.satisfying(ir.MIRRORED[name], y, x), known)
            case Var() | Const():
                wanted = int(truth), int(truth)
                return self._narrow(test, intervals.satisfying("eq", self.value(test, known), wanted), known)
        return known

    def _narrow(self, node: Expr, to: Interval | None, known: Known | None) -> Known | None:
        if to is None or known is None:
            return None
        if text := _sum_text(node):
            self._mention(text, node)
            known = known | {text: to}
        match node:
            case Var(name):
                part = intervals.satisfying("eq", self.value(node, known), to)
                held = [text for text in self._sums[name] if f"{name} = {text}" in known]
                return None if part is None else known | dict.fromkeys([name, *held], part)
            case Op("add" | "sub" as name, (a, b)) if self.value(node, known) != node.type.limits:  # no wrapping
                low, high = self.value(b, known)
                return self._narrow(
                    a, (to[0] - high, to[1] - low) if name == "add" else (to[0] + low, to[1] + high), known
                )
            case Op("cast", (a,)) if a.type.is_integer and self.value(node, known) == self.value(a, known):
                if intervals.within(a.type.limits, node.type) == a.type.limits:
                    return self._narrow(a, to, known)
        return known

    def run(self, block: ir.Block, start: Known | None) -> Known | None:
        known = None if start is None else dict(start)
        for statement in block:
            if known is None:
                break
            match statement:
                case ir.Assign(target, value):
                    self._assign(target, value, known)
                case ir.Store(target, value):
                    self.value(value, known)
                    self._touch(self.proofs.written, target, known)
                case ir.If(test, then, otherwise):
                    self.value(test, known)
                    branches = (then, True), (otherwise, False)
                    known = _either([self.run(b, self.assume(test, truth, known)) for b, truth in branches])
                case ir.Loop() | ir.For():
                    known = self._loop(statement, known)
                case ir.Jump(name):
                    self._jumps[-1][name].append(known)
                    known = None
                case ir.Section(label, body):
                    self._leaving[label] = []
                    known = _either([self.run(body, known), *self._leaving.pop(label)])
                case ir.Leave(label):
                    self._leaving[label].append(known)
                    known = None
                case ir.Reserve(array, site):
                    shape = tuple(self.value(ir.size(array, axis), known) for axis in range(array.ndim))
                    self.proofs.reserved[array] = math.prod(max(most, 0) for _, most in shape), site
                    if array.shared:
                        self.proofs.shapes[array] = shape
                case ir.Atomic() | ir.Print() | ir.Fail():
                    for operand in ir.operands(statement):
                        self.value(operand, known)
                    if isinstance(statement, ir.Atomic):
                        self._touch(self.proofs.written, statement.target, known)
                        self._forget(statement.old.name, known)
                    elif isinstance(statement, ir.Fail):
                        self.proofs.checked.add(statement.site)
                        known = None
        return known

    def _loop(self, loop: ir.Loop | ir.For, before: Known) -> Known | None:
        inside = dict(before)
        for name in (*ir.assigned_in(loop.body), *([loop.counter.name] if isinstance(loop, ir.For) else ())):
            self._forget(name, inside)
        exits: list[Known | None] = []
        if isinstance(loop, ir.For):
            start, stop, step = (self.value(bound, before) for bound in ir.operands(loop))
            low = start[0] if step[0] > 0 else min(start[0], stop[0] + 1) if step[1] > 0 else stop[0] + 1
            high = start[1] if step[1] < 0 else max(start[1], stop[1] - 1) if step[0] < 0 else stop[1] - 1
            if low > high:
                return before
            if start[0] == start[1] and step[0] == step[1] > 0:
                high -= (high - low) % step[0]
            inside[loop.counter.name] = low, high
            if not ((step[0] > 0 and start[1] < stop[0]) or (step[1] < 0 and start[0] > stop[1])):
                exits.append(before)  # it may not run at all
        self._jumps.append({"break": [], "continue": []})
        end = self.run(loop.body, inside)
        jumps = self._jumps.pop()
        if isinstance(loop, ir.For):
            exits += [end, *jumps["continue"]]
        return _either(exits + jumps["break"])


def prove(body: Body, extents: list[Interval], bounds: Known) -> Proofs:
    """`bounds` has each array's sizes, the deciding scalars, and any indices of threads and blocks."""
    known, prover = dict(bounds), _Prover()
    if body.parting:
        prover.proofs.checked.add(body.parting)
    if body.fold:
        prover.run(body.fold.statements, known)
    known |= {ir.index(axis).name: extent for axis, extent in enumerate(extents)}
    prover.run(body.statements, known)
    return prover.proofs
