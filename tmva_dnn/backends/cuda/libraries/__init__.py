"""Thin bindings to NVIDIA's libraries."""
