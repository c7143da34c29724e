"""ONNX models in onnxruntime, with its default settings."""

import onnxruntime


def onnx_model(path: str):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))
