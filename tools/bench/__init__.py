"""The benchmarks, the soak tests and the MTP distiller. Their entry points are in tools/."""
