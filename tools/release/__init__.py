"""The code of tools/package."""
