"""Helpers that the tests share. No test module imports from another, or from conftest.py."""
