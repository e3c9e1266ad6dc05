"""Finds the manual's commands, so that tests can run them as they are written."""

import re

from support.harness import ROOT


def block(page, containing, language="sh"):
    """Returns the one block of code in `page` that contains these words."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    (found,) = (text for text in blocks if containing in text)
    return found
