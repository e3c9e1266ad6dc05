"""What a release and the bundle of tools/gpu-check share: programs that run anywhere."""
