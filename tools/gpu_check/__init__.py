"""The code of tools/gpu-check. All but oracle.py needs only the standard library and lib/."""
