"""Training and inference on one GPU, beside PyTorch in a CUDA graph and JAX: `python -m bench.gpu --help`."""
