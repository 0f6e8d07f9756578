"""The float64 `numpy` definitions, held against finite differences and PyTorch."""
