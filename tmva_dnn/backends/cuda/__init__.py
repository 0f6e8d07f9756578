"""The `cuda` and `cudnn` architectures: one back end with two orders of preference. docs/gpu.md describes it."""
