"""The `numpy` architecture: every op's definition, run unfused."""
