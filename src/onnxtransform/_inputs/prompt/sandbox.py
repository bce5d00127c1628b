"""Run a model's chat template, which is code that nobody here has read.

jinja2's sandbox keeps a template from reaching Python. This adds closed lists of what it may call,
a meter on every step, and the same result on every run. The settings are those of transformers.
"""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from onnxtransform._core.extras import import_extra
from onnxtransform._inputs.prompt.costs import (
    FILTERS,
    FREE,
    METHODS,
    OBJECT,
    OPERATORS,
    Cost,
    Meter,
    Refused,
)

jinja2 = import_extra("jinja2", "generate")
nodes = jinja2.nodes
_Sandbox: Any = import_extra("jinja2.sandbox", "generate").ImmutableSandboxedEnvironment
_Transformer: Any = import_extra("jinja2.visitor", "generate").NodeTransformer
_Extension: Any = import_extra("jinja2.ext", "generate").Extension

_LONGEST_TEMPLATE, _MOST_NODES, _MOST_OWN_CHARACTERS = 100_000, 10_000, 30_000
_ALLOWANCE, _READINGS = 2**22, 64
"""A template may spend so many units, and read all of the chat so many times."""
_PAIR_OF_TURNS, _MOST_PAIRED_TURNS = 2**11, 128  # some read all the turns for each one
_STATEMENTS = (
    *(nodes.Output, nodes.If, nodes.For, nodes.Break, nodes.Continue, nodes.Assign),
    *(nodes.AssignBlock, nodes.Macro, nodes.CallBlock, nodes.FilterBlock, nodes.With, nodes.Scope),
)
_COUNTS = ("length", "count")
# Llama 3's templates take this day where they have no clock.
_TODAY = {
    "%Y": "2024",
    "%y": "24",
    "%m": "07",
    "%-m": "7",
    "%b": "Jul",
    "%B": "July",
    "%%": "%",
    "%d": "26",
    "%-d": "26",
    "%e": "26",
    "%a": "Fri",
    "%A": "Friday",
    "%F": "2024-07-26",
    "%H": "00",
    "%M": "00",
    "%S": "00",
}


class _Function:
    """Python's own functions would print their addresses, which differ from run to run."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self._run = run

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def __repr__(self) -> str:
        return "<function>"


class _Items:
    """The items of a filter that gives them one by one, and only once."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = iter(items)

    def __iter__(self) -> Iterator[Any]:
        return self._items

    def __repr__(self) -> str:
        return "<generator>"


class _Generation(_Extension):  # type: ignore[misc]
    """transformers marks the assistant's words with this tag, for training."""

    tags = frozenset({"generation"})

    def parse(self, parser: Any) -> Any:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Metering(_Transformer):  # type: ignore[misc]
    """Passes each value through the meter. That also keeps jinja2 from computing as it compiles."""

    def __init__(self) -> None:
        self._seen = 0

    def visit(self, node: Any) -> Any:
        self._seen = first = self._seen + 1
        if self._seen > _MOST_NODES:
            raise Refused(f"has more than {_MOST_NODES:,} parts")
        if getattr(node, "dyn_args", None):
            raise Refused("unpacks a value into arguments")
        if isinstance(node, nodes.Stmt) and not isinstance(node, _STATEMENTS):
            raise Refused(f"has a statement of the kind {type(node).__name__}")
        is_store = getattr(node, "ctx", "load") != "load" or isinstance(node, nodes.NSRef)
        if is_store:
            return node
        node = self.generic_visit(node)
        if isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock):
            units = nodes.Const(OBJECT + self._seen - first)
            node.body.insert(0, nodes.ExprStmt(_through("_spend", units)))
        # These take a call or a filter as it is. A lookup reads nothing of the rest of a value.
        if isinstance(node, nodes.CallBlock):
            node.call = node.call.node
        elif isinstance(node, nodes.FilterBlock | nodes.AssignBlock) and node.filter:
            node.filter = node.filter.node
        elif _looks_up(node) and isinstance(node.node, nodes.Filter):
            node.node.name = "_step"
        is_value = isinstance(node, nodes.Expr) and not isinstance(node, nodes.Slice)
        return _through("_weigh", node) if is_value else node


def _looks_up(node: Any) -> bool:
    if isinstance(node, nodes.Getitem):
        return not isinstance(node.arg, nodes.Slice)
    is_count = isinstance(node, nodes.Filter) and node.name in _COUNTS
    return is_count or isinstance(node, nodes.Getattr)


def _through(name: str, node: Any) -> Any:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno or 1)


class ChatTemplate(_Sandbox):  # type: ignore[misc]
    """One template. It raises ``Refused``, or whatever the template's own faults raise."""

    intercepted_binops = frozenset(OPERATORS)
    filters: dict[str, Any]
    tests: dict[str, Any]
    globals: dict[str, Any]

    def __init__(self, source: str) -> None:
        tags = [_Generation, "jinja2.ext.loopcontrols"]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=tags, optimized=False)
        self._meter = Meter(0, _members)
        own = {**self.filters, "tojson": _to_json}
        self.filters = {name: _unlisted(name) for name in own}
        self.filters |= {name: self._metered(own[name], cost) for name, cost in FILTERS.items()}
        self.filters |= dict.fromkeys(_COUNTS, len)
        for name in ("_weigh", "_step", "_spend"):
            self.filters[name] = jinja2.pass_context(functools.partial(self._charge, name))
        self.tests = {name: self._metered(test, FREE) for name, test in self.tests.items()}
        functions = {name: self.globals[name] for name in ("range", "dict", "namespace")}
        functions |= {"raise_exception": _raise, "strftime_now": _fixed_day}
        self.globals = {name: _Function(self._metered(f, FREE)) for name, f in functions.items()}
        if len(source) > _LONGEST_TEMPLATE:
            raise Refused(f"has more than {_LONGEST_TEMPLATE:,} characters")
        tree = _Metering().visit(self.parse(source))
        self._template = self.from_string(tree.set_environment(self))

    def render(self, **variables: Any) -> str:
        given = Meter(math.inf, _members).weigh(variables)
        pairs = _PAIR_OF_TURNS * min(len(variables["messages"]), _MOST_PAIRED_TURNS) ** 2
        self._meter = Meter(_ALLOWANCE + _READINGS * given + pairs, _members)
        text = str(self._template.render(variables))
        if len(text) > _MOST_OWN_CHARACTERS + 2 * given:
            raise Refused(f"adds more than {_MOST_OWN_CHARACTERS:,} characters of its own")
        return text

    def _charge(self, name: str, context: Any, value: Any) -> Any:
        if name == "_weigh":
            self._meter.weigh(value)
        else:
            self._meter.spend(abs(int(value)) if name == "_spend" else OBJECT)
        return value

    def _pay(self, cost: Cost, subject: Any, others: list[Any]) -> None:
        weight, rest = self._meter.weigh(subject), sum(map(self._meter.weigh, others))
        self._meter.spend(cost(subject, weight, others, rest))

    def _metered(self, function: Any, cost: Cost) -> Callable[..., Any]:
        first = int(hasattr(function, "jinja_pass_arg"))

        def run(*args: Any, **kwargs: Any) -> Any:
            subject, *others = [*args[first:], *kwargs.values()] or [None]
            if isinstance(subject, _Items) and cost is not FREE:  # whose length has to be known
                subject = [*subject]
                args = (*args[:first], subject, *args[first + 1 :])
            self._pay(cost, subject, others)
            result = function(*args, **kwargs)
            if isinstance(result, Iterator):
                return _Items(self._charge("_weigh", None, each) for each in result)
            return self._charge("_weigh", None, result)

        return functools.update_wrapper(run, function) if first else run

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        self._pay(OPERATORS[operator], left, [right])
        return super().call_binop(context, operator, left, right)

    def wrap_str_format(self, value: Any) -> None:
        """The closed list takes only fields that are plain names, and ``_found`` applies it."""

    def getattr(self, subject: Any, name: str) -> Any:
        return self._found(subject, name, super().getattr(subject, name))

    def getitem(self, subject: Any, key: Any) -> Any:
        return self._found(subject, key, super().getitem(subject, key))

    def _found(self, subject: Any, name: Any, value: Any) -> Any:
        self._meter.spend(OBJECT)
        if not callable(value) or isinstance(value, _OWN_CALLABLES):
            return value
        listed = next((own for kind, own in METHODS.items() if isinstance(subject, kind)), {})
        if isinstance(subject, jinja2.runtime.LoopContext):
            listed = {"cycle": FREE, "changed": FREE}
        if name not in listed:
            return _Function(_unlisted(name))

        def run(*args: Any, **kwargs: Any) -> Any:
            given = [[*each] if isinstance(each, _Items) else each for each in args]
            self._pay(listed[name], subject, [*given, *kwargs.values()])
            result = value(*given, **kwargs)
            # A dict's views make sets, whose order differs from run to run.
            return [*result] if name in ("items", "keys", "values") else result

        return _Function(run)


_OWN_CALLABLES = _Function, jinja2.Undefined, jinja2.runtime.Macro, jinja2.runtime.LoopContext


def _members(value: Any) -> Iterable[Any]:
    """A namespace prints all that it holds."""
    if isinstance(value, jinja2.utils.Namespace):
        return [value._Namespace__attrs]
    return [value.name] if isinstance(value, jinja2.runtime.Macro) else ()


def _unlisted(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise Refused(f"calls {name!r}, which is not among the functions that it may call")

    return refuse


def _raise(message: Any) -> NoReturn:
    raise jinja2.TemplateError(str(message))


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Unlike jinja2's own filter, this escapes nothing for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _fixed_day(form: str) -> str:
    return re.sub(r"%-?.?", lambda code: _TODAY.get(code[0]) or _unlisted(code[0])(), form)
