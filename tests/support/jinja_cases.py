"""Pieces of chat templates to compare with Jinja: each construct by hand, and random ones."""

import random

VARIABLES = {
    "s": " Héllo, wörld <é> 日本 😀\n",
    "q": 'it\'s "x"\\\t\x01\x7f\u00a0\u200b',
    "xs": [3, 1, 2, 1],
    "ws": ["b", "A", "a", "C"],
    "d": {"z": 1, "a": [1.5, None, True], "items": "shadowed", "type": {"k": "é"}},
    "people": [{"name": "Bo", "age": 7}, {"name": "al", "age": 30, "pet": {"kind": "cat"}}],
    "numbers": [1e16, 1e15, 1e-4, 1e-5, -0.0, 0.1, 1.0, 2**64 - 1, -(2**70), 1.5e300],
    "nothing": None,
}

EXPRESSIONS = r"""
d, q, s, [q, s], numbers, (1,), (), missing, [missing], nothing
d|tojson, q|tojson, numbers|tojson, s|tojson(ensure_ascii=true), q|tojson(true)
d|tojson(indent=2), d|tojson(indent="\t", sort_keys=true), [[], {}]|tojson(indent=0)
d|tojson(separators=(",", ":")), {1: 2, none: true}|tojson
d.items()|list, d["items"], d.keys()|list, d.values()|list, d.get("y"), d.get("y", 5), d.type.k
d|items|list, missing|items|list, d|dictsort, {"a": 2, "b": 1}|dictsort(by="value"), d|list
{1: "a", 0: "b"}|dictsort, dict(a=1), dict(d, z=2), {"a": 1, "a": 2}, {"a": {"b": 1}}["a"]
xs[0], xs[-1], xs[9], xs[1:], xs[:-1], xs[::-1], xs[::2], xs[3:0:-2], xs[-9:9], xs.1
s[2], s[-2], s[1:4], s[::-1], s[-3:], s[:0], s[5:2], s|length, s|first, s|last, s|list
s.strip(), s.lstrip(), s.rstrip(), s.strip(" H\n😀"), s|trim, s|trim("\n"), q.rstrip("\u200b")
s.split(), s.split(","), s.split(" ", 2), s.split(None, 1), s.rsplit(" ", 1), s.rsplit(None, 1)
"a\r\nb\n\nc".splitlines(), "a\nb".splitlines(true), "-".join(ws), s.replace("l", "L", 2)
"ab".replace("", "-"), s|replace("ö", 0), s.find("w"), s.rfind("l"), s.find("?"), s.count("l")
s.upper(), s.lower(), s.title(), "éCOLE".capitalize(), "straße"|upper, "it's a-b (c)"|title
s.startswith(" H"), s.startswith(("x", " ")), s.endswith("\n"), " ".isspace(), "12".isdigit()
"ab".removeprefix("a"), "ab".removesuffix("b"), "{} {x} {{}}".format(1, x=d), "{1}{0}".format(1, 2)
"%s and %r, %d%%" % (s, s, 4), "%s" % xs, "<%s>"|format(nothing)
"a\n\nb\n"|indent, "a\nb"|indent(2, true), "a\n\nb"|indent("> ", blank=true)
"<"|safe + "<'&", "<" + ">"|safe, "<"|safe ~ "<", '<a "b">'|e, "<"|e|e
'\x41\u00e9\U0001F600\101\\\'', "a" "b", 1_000, 1e3, 2.50
1 + 2 * 3 ** 2, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 4 / 2, 2 ** -1, 7.5 // 2, -7.5 % 2, - 2 ** 2
true + true, 1 ~ 2, "ab" * 2, 2 * [1], "a" * -1, xs + ws, -xs[0]|abs, -0.0, +3
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, "a" < "b", [1, 2] < [1, 3], (1,) == [1], d == d, nothing == none
1 in xs, 5 not in xs, "ö" in s, "z" in d, 1 in missing, not 1 in xs, missing == other
0 or "" or "x", 1 and [] and 2, not missing, (1 if false), 1 if 0 else 2 if 0 else 3
missing|default("x"), nothing|default("x"), ""|d("x", true), missing|length, missing|string
xs|sort, ws|sort, ws|sort(case_sensitive=true), xs|sort(reverse=true), people|sort(attribute="name")
xs|unique|list, ws|unique|list, xs|min, ws|max, xs|sum, people|sum("age"), s|reverse
xs|reverse|list
xs|first, xs|last, []|first, xs|join, xs|join(", "), people|join("+", attribute="name"), xs|count
people|map(attribute="name")|list, people|map(attribute="pet", default=0)|list, ws|map("lower")|join
people|selectattr("pet")|list, people|rejectattr("age", ">", 9)|list, [0, 1]|select|list
people|selectattr("pet", "defined")|selectattr("pet.kind", "in", ["cat"])|list
xs|reject("odd")|list
(1 if []|select else 0), nothing|selectattr("a")|list, ws|map("replace", "a", "b")|list
"12"|int, "1.9"|int, "x"|int(7), -1.9|int, nothing|int, "1.5"|float, 2|float, "x"|float
2.5|round, 3.14159|round(2), 2.1|round(0, "ceil"), range(3)|list, range(5, 0, -2)|list
range(*[1, 3])|list, dict(**{"a": 1}), namespace({"a": 1}, b=2).a
"""

TESTS = """defined undefined none string mapping iterable sequence boolean true false number integer
float callable""".split()  # noqa: SIM905 (a list would take a line each)

STATEMENTS = [
    "{% for x in xs %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2)] }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ loop.length }}{% endfor %}"
    "{% for x in [] %}a{% else %}none{% endfor %}{% for c in 'aé' %}[{{ c }}]{% endfor %}",
    "{% for a, (b, c) in [(1, (2, 3))] %}{{ a + b + c }}{% endfor %}{% set a, b = 1, 2 %}{{ b }}",
    "{% set t = 0 %}{% for x in xs %}{{ t }}{% set t = x %}{{ t }}{% endfor %}{{ t }}",
    "{% for x in xs %}{% for y in xs %}{% if y == 1 %}{% continue %}{% elif y == 2 %}{% break %}"
    "{% endif %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% macro f(n, by=2, more=by) %}{{ n }}{{ f(n - by, more=1) if n > 0 }}{{ more }}{{ late }}"
    "{% endmacro %}{% set late = '!' %}{% for late in [0] %}{{ f(4) | length }}{% endfor %}",
    "{% macro g(a) %}[{{ a is defined }}]{% endmacro %}{{ g() }}{{ g(missing) + g(a=1) }}",
    "{% set text | trim | upper %} a{{ 1 }} {% set lost = 1 %}{% endset %}{{ text }}{{ lost }}",
    "{% filter replace('a', 'b') | upper %}aa{% endfilter %}{% with a=1 %}{{ a }}{% endwith %}",
    "{% raw %}\n {{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "a\r\nb\rc {# x\n#}\n  {#- y -#}  d { e } }} %} {{ '}}' }}{{ {'a': {'b': 1}} }}",
    "{{ 3 is odd }}{{ 3 is not even }}{{ 6 is divisibleby 3 }}{{ 1 is in xs }}{{ 1 is eq(1) }}"
    "{{ 'a' is lower }}{{ 1 is sameas true }}{{ not s is string }}",
    *(
        f"{{% for v in [missing, none, true, false, 1, 1.0, s, xs, d, range] %}}"
        f"{{{{ v is {test} }}}}{{% endfor %}}"
        for test in TESTS
    ),
]

BY_HAND = ["{{ " + line + " }}" for line in EXPRESSIONS.strip().splitlines()] + STATEMENTS


def spaced(rng):
    """Returns random tags, with every kind of white-space control, amid random white space."""

    def space():
        return "".join(rng.choices([" ", "\n", "\t", "x", "\u00a0", "\r\n"], k=rng.randint(0, 4)))

    def tag(opening, words, closing):
        ends = ["", "-"] + (["+"] if closing != "}}" else [])
        return f"{space()}{opening}{rng.choice(['', '-', '+'])} {words} {rng.choice(ends)}{closing}"

    inner = [tag(*rng.choice([("{{", "1", "}}"), ("{#", "c", "#}")])) for _ in range(2)]
    return tag("{%", "if 1", "%}") + "".join(inner) + tag("{%", "endif", "%}") + space()


def expression(rng, depth):
    """Returns a random expression. Many are errors in Jinja, and must be in shardwell too."""
    if depth == 0:
        return rng.choice(
            ["xs", "ws", "s", "nothing", "missing", "d.z", "d.a[0]", "d.a[2]", "xs[0]"]
        )
    shapes = [f"A {word} B" for word in ("+", "-", "*", "//", "~", "==", "<", "in", "and", "or")]
    shapes += ["(A)", "(not A)", "(A if B else A)", "[A, B]", "(A)[1:]", "(A)[-1]", "(A)|length"]
    shapes += ["(A)|string", "(A)|tojson", "(A)|default(B)", "((A) is string)", "(A)|list"]
    parts = {name: expression(rng, rng.randrange(depth)) for name in "AB"}
    return rng.choice(shapes).translate(str.maketrans(parts))


def at_random(count):
    """Returns `count` random expressions and `count` cases of white space, the same every time."""
    rng = random.Random(0)
    expressions = ["{{ " + expression(rng, 4) + " }}" for _ in range(count)]
    return expressions + [spaced(rng) for _ in range(count)]
