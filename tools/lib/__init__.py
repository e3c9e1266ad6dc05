"""Python code that several tools share, and that the tests use too."""
