"""A chat template gets neither Python, nor a clock, nor much time or memory."""

import tracemalloc

import jinja2
import pytest

from onnxtransform._inputs.prompt import sandbox
from onnxtransform._inputs.prompt.costs import Refused
from onnxtransform._inputs.prompt.sandbox import ChatTemplate
from tests.prompts import NAMED, TEMPLATES, messages_of, rendered

BIG = "{% set big = 'a ' * 5000 %}"
COSTLY = [
    "{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}",
    "{% for a in range(999) %}" + "x" * 9000 + "{% endfor %}",
    "{% for a in range(999) %}" + "{% with %}{% endwith %}" * 300 + "{% endfor %}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}",
    "{% for a in [1, 2] recursive %}{% if loop.depth < 50 %}{{ loop([1, 2]) }}{% endif %}{% endfor %}",
    "{% set a = 'ab' %}" + "{% set a = a + a %}" * 60,
    "{% set a = 'ab' %}" + "{% set a = a ~ a %}" * 60,
    "{% set a = 'ab' %}" + "{% set a %}{{ a }}{{ a }}{% endset %}" * 60,
    "{% set a = (1,) %}" + "{% set a = (a, a) %}" * 60 + "{{ {}[a] }}",
    "{% set n = namespace() %}{% set n.a = n %}{{ n }}",
    "{% set n = namespace(a=3) %}{% for _ in range(60) %}{% set n.a = n.a * n.a %}{% endfor %}",
    *("{{ 'a' * 10**10 }}", "{{ 10**10 * [1] }}", "{{ 9 ** 9 ** 9 }}", "{{ 2 ** 64 }}"),
    *("{{ '%9999999999d' % 1 }}", "{{ '%*d' | format(10**10, 1) }}", "{{ '{:9999999999}'.format(1) }}"),
    *("{{ 'a'.center(10**10) }}", "{{ 'a' | center(10**10) }}", "{{ ['a'] | map('center', 10**10) | list }}"),
    *("{{ 'a\nb' | indent(10**10) }}", "{{ [[1]] | tojson(indent=10**10) }}"),
    *("{{ [1] | batch(10**10, 0) | list }}", "{{ 1 | round(-10**10) }}"),
    "{% filter indent(width=10**10) %}a\nb{% endfilter %}",
    *(BIG + "{{ " + each + " }}" for each in (
        "big.replace('a', big)", "big | replace(new=big, old='')", "big.join(big)", "big | join(big)",
        "big.join(big | select)", "big | select | join(big)", "('{0}' * 5000).format(big)",
        "big.strip(big * 9)", "[big] * 9999", "range(5000) | select('in', range(5000) | list) | list",
        "range(999) | map('string') | map('replace', '', big) | list",
    )),
    "{{ 'a' * 40000 }}",
]  # fmt: skip
HUGE = {"deep": "{{ a" + ".a" * 2000 + " }}", "many parts": "{{[" + "1," * 10_000 + "]}}", "long": "a" * 200_000}  # fmt: skip


def render(source):
    return ChatTemplate(source).render(messages=messages_of("a"))


@pytest.mark.slow
@pytest.mark.parametrize("source", COSTLY, ids=lambda each: each[-50:])
def test_a_costly_template_is_stopped_in_little_memory(source, monkeypatch):
    monkeypatch.setattr(sandbox, "_ALLOWANCE", 2**17)
    template = ChatTemplate(source)
    tracemalloc.start()
    try:
        with pytest.raises(Refused):
            template.render(messages=messages_of("a"))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_the_allowance_stops_an_endless_template():
    with pytest.raises(Refused, match="far more time"):
        render(COSTLY[0])


@pytest.mark.slow
@pytest.mark.parametrize("source", HUGE.values(), ids=HUGE)
def test_a_huge_template_is_not_compiled(source):
    with pytest.raises((Refused, RecursionError)):
        ChatTemplate(source)


@pytest.mark.parametrize(
    "source",
    [
        *("{{ ''.__class__.__mro__ }}", "{{ range._run() }}", "{{ range['_run'].x }}"),
        *("{{ '{0.__class__}'.format(1) }}", "{{ ('{0.real}' | attr('format'))(1) }}"),
        *("{{ messages.append(1) }}", "{{ dict.fromkeys('a') }}", "{{ cycler.next }}"),
        *("{{ [1, 2] | random }}", "{{ lipsum() }}", "{{ strftime_now('%s') }}"),
        *("{% include 'a' %}", "{% extends 'a' %}", "{% block a %}{% endblock %}"),
        *(
            "{{ {'a': 1, 'b': 2}.keys() - [] }}",
            "{{ range(*'ab') }}",
            "{{ 'nan' | float | _spend }}",
        ),
    ],
)
def test_whatever_is_not_listed_is_refused(source):
    with pytest.raises((Refused, jinja2.TemplateError, TypeError, ValueError)):
        render(source)


def test_a_template_sees_no_clock_and_no_address():
    assert render("{{ strftime_now('%d %b %Y') }}") == "26 Jul 2024"
    shown = render("{{ [range, 'a'.upper, [1] | select, 'a' | map(attribute='zfill') | first] }}")
    assert shown == "[<function>, <function>, <generator>, <function>]"


@pytest.mark.parametrize(
    "source",
    [
        *TEMPLATES,
        "{% macro a(x=2) %}{{ caller(x) }}{% endmacro %}{% call(y) a() %}{{ y * 'ab' }}{% endcall %}",
        "{% filter upper | trim %} a {% endfilter %}{% set b | replace('a', 'b') %}a{% endset %}{{ b }}",
        "{% for k, v in messages[0].items() if v %}{{ loop.cycle(k, v) }}{{ loop.previtem }}{% else %}-{% endfor %}",
        "{% set a, b = 1, 2 %}{% with c = a + b %}{{ dict(c=c, **{'d': 2 ** 3}) | dictsort }}{% endwith %}",
        "{{ 'yes' if [] | select else 'no' }}{{ missing | default('d') }}{{ missing | length }}{{ 'a\nb' | indent(2) }}",
        "{{ messages | map(attribute='role') | unique | sort | join(', ') }}{{ ', '.join(['a'] | map('upper')) }}",
    ],
    ids=lambda each: each[:20],
)  # fmt: skip
def test_an_ordinary_template_gives_what_jinja_gives_for_many_examples(source):
    messages = messages_of(*["some words " * 40] * 101, system="S")
    given = {"messages": messages, "tools": None, "add_generation_prompt": True, **NAMED}
    found = ChatTemplate(TEMPLATES.get(source, source)).render(**given)
    assert found == rendered(source, messages)


def test_a_template_may_go_through_all_turns_for_each_one(monkeypatch):
    monkeypatch.setattr(sandbox, "_ALLOWANCE", 0)
    inner = "{% for b in messages %}{% if b.role in ['tool', 'function'] %}!{% endif %}{% endfor %}"
    template = ChatTemplate("{% for a in messages %}" + inner + "{{ a.content }}{% endfor %}")
    assert template.render(messages=messages_of(*"a" * 41)) == "a" * 41


def test_the_additions_of_transformers():
    source = "{% generation %}{{ {'é': '<'} | tojson }}{% endgeneration %}"
    assert render(source) == '{"é": "<"}'
