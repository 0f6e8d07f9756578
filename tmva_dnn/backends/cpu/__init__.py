"""The `cpu` architecture: Cython SIMD kernels, run from flat command lists by a team of threads."""
