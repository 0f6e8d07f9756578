"""What only the GPU architectures do. All but the compilation need a GPU, and skip without one."""
