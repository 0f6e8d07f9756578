"""Architectures: what one must provide, and the registry that finds them."""
