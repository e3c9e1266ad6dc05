"""Packs programs so that they run on any host. A release and the gpu-check bundle share it."""
