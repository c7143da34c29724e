"""The models that inference is timed on, each with a batch of inputs."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

MAIN = ["resnet50", "vgg19", "squeezenet", "minilm"]
OTHERS = ["bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "shufflenet", "minilm_32"]
_LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def downloaded(name: str) -> Path:
    from huggingface_hub import hf_hub_download  # noqa: PLC0415

    return Path(hf_hub_download(*PUBLISHED[name]))


def model_file(name: str, folder: Path) -> Path:
    if name.startswith("minilm"):
        return downloaded("minilm")
    onnx.save(
        _with_any_batch(_with_weights(onnx.load(_LIGHT / f"light_{name}.onnx"))), folder / name
    )
    return folder / name


def inputs(name: str, batch: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    if not name.startswith("minilm"):
        return [random.standard_normal((batch, 3, 224, 224), np.float32)]
    tokens = random.integers(1000, 30000, (batch, int(name.partition("_")[2] or 128)))
    return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]


def sequence(name: str, length: int) -> list[np.ndarray]:
    """One sentence, for a published model."""
    if name.startswith("minilm"):
        return inputs(f"minilm_{length}", 1)
    without_noise = np.array([0, 1, 0], np.float32)
    phonemes = np.random.default_rng(length).integers(3, 120, (1, length))
    return [phonemes, np.array([length]), without_noise]


def _with_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """The onnx package's light models fill each weight with one number. These are drawn."""
    graph, random = model.graph, np.random.default_rng(0)
    arrays = {proto.name: numpy_helper.to_array(proto) for proto in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(arrays.pop(node.input[0]))
        if len(shape) > 1:
            weight = random.standard_normal(shape, np.float32) / math.sqrt(
                math.prod(shape[1:]) or 1
            )
        else:
            weight = random.uniform(0.5, 1, shape)
        arrays[node.output[0]] = weight.astype(np.float32)
        graph.node.remove(node)
    read = {name for node in graph.node for name in node.input}
    (images,) = [value for value in graph.input if value.name in read - arrays.keys()]
    own = [numpy_helper.from_array(x, name) for name, x in arrays.items() if name in read]
    drawn = onnx.helper.make_graph(graph.node, graph.name, [images], graph.output, own)
    return onnx.helper.make_model(drawn, opset_imports=model.opset_import, ir_version=4)


def _with_any_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    targets = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for proto in graph.initializer:
        if proto.name in targets and (shape := numpy_helper.to_array(proto))[0] == 1:
            proto.CopyFrom(numpy_helper.from_array(np.array([0, *shape[1:]]), proto.name))
    return model
