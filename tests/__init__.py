"""The test suite. Its oracles are float64 NumPy and finite differences."""
