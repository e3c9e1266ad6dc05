"""Reads as much of a Dockerfile as the tests need."""

import re
import shlex


def stages(path):
    """Returns each stage by name, as a list of (verb, arguments) that starts with its FROM."""
    text = re.sub(r"^\s*#.*\n", "", path.read_text(), flags=re.MULTILINE).replace("\\\n", "")
    found = {}
    for verb, rest in (line.split(maxsplit=1) for line in text.splitlines() if line.strip()):
        if verb == "FROM":
            stage = found[rest.split(" AS ")[1]] = []
        stage.append((verb, rest))
    return found


def every(stage, wanted):
    """Returns the arguments of each instruction with the verb `wanted`."""
    return [rest for verb, rest in stage if verb == wanted]


def only(stage, wanted):
    """Returns the arguments of the one instruction with the verb `wanted`."""
    (rest,) = every(stage, wanted)
    return rest


def environment(stage):
    """Returns a stage's environment, as if its base image set only PATH."""
    env = {"PATH": "/usr/bin:/bin"}
    for setting in (word for rest in every(stage, "ENV") for word in shlex.split(rest)):
        name, value = setting.split("=", 1)
        env[name] = re.sub(r"\$(\w+)", lambda match: env[match[1]], value)
    return env
