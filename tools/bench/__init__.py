"""The benchmarks, the soak test and the MTP distiller. Their entry points are in tools/."""
