"""Real model families, exported by PyTorch and run beside onnxruntime. `make zoo` runs this."""
