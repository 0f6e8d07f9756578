"""The Cython sources, and the modules built from them: `runtime`, and `kernels` once per instruction set and type."""
