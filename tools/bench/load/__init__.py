"""Heavy and unruly clients, for tools/stress, tools/compare-neighbours and the tests."""
