"""Random JSON schemas, and random values that often fit them.

Every object lists the same properties in the same order, and every value has a stated type. So the
masks must allow each valid value, apart from the arrays that `may_be_left_out` describes. Listed
strings are ASCII, since the masks allow them only without needless escapes.
"""

import json

NAMES = ["a", "b", "c"]
NUMBERS = [0, 1, 2, 3, 5, 6, 10, 12, 99, 100, -1, -3, -10, 0.5, 0.25, -0.5, 2.5, 9.99, 0.001, 100.5]
STRINGS = ["", "a", "b", "ab", "abc", "aab", "x1", "A", "a b", " a", "main.py", "a.pyc", 'say "hi"']
STRINGS += ["a\nb", "ab\n", "\\", "é", "日本語", "😀", "a😀b", "<b>", "it's", "b-1", "abababab"]
PATTERNS = ["a", "^a", "b$", "^a|b$", r"\.py$", "^[a-c]*$", "^(ab)+$", r"\d", r"^\S+$", "^[^a]*$"]
PATTERNS += ["^.{2,3}$", r"\bb", "^(?!a)", r"^(?=.*a)(?=.*b)", r"^\w+$", '"', r"\n"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_schema(rng, depth=2, kind=None):
    """Returns a schema that nests at most `depth` deep. `kind` is its type."""
    if kind is None and depth > 0 and rng.random() < 0.25:
        branches = [random_schema(rng, depth - 1) for _ in range(rng.randint(2, 3))]
        return {rng.choice(["anyOf", "oneOf"]): branches}
    kind = kind or rng.choice(TYPES[:5] + ["string"] + (TYPES[5:] * 2 if depth > 0 else []))
    schema = {"type": kind} | random_keywords(rng, depth, kind)
    if kind == "object":
        schema["properties"] = {name: random_schema(rng, depth - 1) for name in NAMES}

    def part():
        return random_keywords(rng, min(depth, 1), kind)

    return schema | some_of(
        rng,
        0.08,
        {"allOf": [part(), part()]},
        {"anyOf": [part(), part()]},
        {"oneOf": [part(), part()]},
        {"not": part()},
        {"if": part(), "then": part(), "else": part()},
    )


def some_of(rng, chance, *keywords):
    return {k: v for one in keywords if rng.random() < chance for k, v in one.items()}


def random_keywords(rng, depth, kind):
    """Returns some keywords that constrain values of one type."""
    if kind in ("integer", "number"):
        bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
        multiple = {"multipleOf": rng.choice([2, 3, 0.5, 0.01, 10])}
        listed = some_of(rng, 0.1, {"enum": rng.sample(NUMBERS, 8)})
        return (
            some_of(rng, 0.25, multiple, *({one: rng.choice(NUMBERS)} for one in bounds)) | listed
        )
    if kind == "string":
        lengths = {"minLength": rng.randint(1, 3)}, {"maxLength": rng.randint(2, 8)}
        listed = some_of(rng, 0.15, {"enum": rng.sample([s for s in STRINGS if s.isascii()], 8)})
        return some_of(rng, 0.4, {"pattern": rng.choice(PATTERNS)}, *lengths) | listed
    if kind == "array":
        prefix = {"prefixItems": [random_schema(rng, 0) for _ in range(rng.randint(1, 2))]}
        sizes = {"minItems": rng.randint(1, 2)}, {"maxItems": rng.randint(1, 3)}
        return {"items": random_schema(rng, depth - 1)} | some_of(rng, 0.3, prefix, *sizes)
    if kind == "object":
        first, second = rng.sample(NAMES, 2)
        return some_of(rng, 0.6, {"required": rng.sample(NAMES, rng.randint(1, 2))}) | some_of(
            rng,
            0.15,
            {"properties": {first: random_schema(rng, 0)}},
            {"dependentRequired": {first: [second]}},
            {"propertyNames": {"not": {"const": second}}},
            {"minProperties": rng.randint(1, 2)},
            {"maxProperties": rng.randint(1, 2)},
        )
    return some_of(rng, 0.2, {"const": rng.choice([True, False])}) if kind == "boolean" else {}


def random_value(rng, schema):
    """Returns a value that mostly has the types that `schema` asks for."""
    if "type" not in schema:
        return random_value(rng, rng.choice(schema.get("anyOf") or schema["oneOf"]))
    kind = schema["type"] if rng.random() < 0.97 else rng.choice(TYPES[:5])
    if kind == "object":
        members = schema["properties"].items()
        return {name: random_value(rng, one) for name, one in members if rng.random() < 0.6}
    if kind == "array":
        items = schema.get("prefixItems", []) + [schema["items"]] * 4
        return [random_value(rng, one) for one in items[: rng.randint(0, 4)]]
    scalars = {"null": [None], "boolean": [True, False], "string": STRINGS}
    return rng.choice(scalars.get(kind, NUMBERS))


def may_be_left_out(value, schema):
    """Returns whether an array in `value` might have to differ from a schema in a later item."""

    def has_long_array(one):
        if isinstance(one, dict):
            return any(map(has_long_array, one.values()))
        return isinstance(one, list) and (len(one) > 1 or any(map(has_long_array, one)))

    negates = any(f'"{keyword}"' in json.dumps(schema) for keyword in ("not", "oneOf", "if"))
    return negates and has_long_array(value)
