"""The manual's commands, to be run as they are written."""

import re

from support.harness import ROOT


def block(page, containing, language="sh"):
    """The one block of code that has these words."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    (found,) = (text for text in blocks if containing in text)
    return found
