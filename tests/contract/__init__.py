"""One contract for every architecture and instruction set, held against the float64 `numpy` result."""
