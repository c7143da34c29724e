"""The model families in PyTorch. Those with a `source` have its trained weights."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn


class Family(NamedTuple):
    build: Callable[..., nn.Module]
    image: tuple[int, ...] | None = None
    """Without one, the inputs are tokens and their mask."""
    source: str | None = None

    def model(self):
        torch.manual_seed(0)
        return (self.build(self.source) if self.source else _with_statistics(self.build())).eval()

    def inputs(self, batch, length):
        random = np.random.default_rng(batch)
        if self.image:
            return [random.standard_normal((batch, *self.image), np.float32)]
        padded = np.arange(length) < length - np.arange(batch)[:, None]
        return [random.integers(1000, 20000, (batch, length)), padded.astype(np.int64)]


def _with_statistics(model):
    """Fresh norms do nothing, and fresh filters shrink their input until only the biases show."""
    for part in model.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            for values in (part.weight.data, part.running_var):
                values.uniform_(0.5, 1.5)
            for values in (part.bias.data, part.running_mean):
                values.normal_(0, 0.2)
        elif isinstance(part, nn.Conv2d):
            nn.init.kaiming_normal_(part.weight)
    return model


def _normed(inputs, outputs, size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(outputs)


class _Residual(nn.Module):
    def __init__(self, *layers, shortcut=()):
        super().__init__()
        self.main, self.shortcut = nn.Sequential(*layers), nn.Sequential(*shortcut)

    def forward(self, x):
        return self.main(x) + self.shortcut(x)


def mnist():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, padding="same"), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 5, padding="same"), nn.ReLU(), nn.MaxPool2d(3)),
        *(nn.Flatten(), nn.Linear(256, 10)),
    )


def _vgg(channels, stages, side, hidden, classes):
    layers = []
    for width, count in stages:
        for _ in range(count):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    layers.append(nn.Flatten())
    for inputs in (channels * side * side, hidden):
        layers += [nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(hidden, classes))


def vgg16():
    return _vgg(3, [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 7, 4096, 1000)


def fer_plus():
    return _vgg(1, [(64, 2), (128, 2), (256, 3), (256, 3)], 4, 1024, 8)


def tiny_yolo():
    layers = []
    for inputs, outputs in pairwise([3, 16, 32, 64, 128, 256, 512, 1024, 1024]):
        layers += [*_normed(inputs, outputs, 3), nn.LeakyReLU(0.1)]
        if outputs == 512:
            layers += [nn.ReplicationPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1)]
        elif outputs < 512:
            layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Conv2d(1024, 125, 1))


def mobilenet():
    layers, channels = [*_normed(3, 32, 3, 2), nn.ReLU6()], 32
    stages = zip((16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), "1222121", strict=True)
    for width, count, stride in stages:
        for block in range(count):
            hidden = channels if width == 16 else 6 * channels
            parts = [*_normed(channels, hidden, 1), nn.ReLU6()] if hidden > channels else []
            parts += [*_normed(hidden, hidden, 3, 1 if block else int(stride), hidden), nn.ReLU6()]
            parts += _normed(hidden, width, 1)
            layers += [_Residual(*parts)] if block else parts
            channels = width
    head = [nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *_normed(320, 1280, 1), *head)


def arcface():
    """The 50-layer form of its network."""
    layers, channels = [*_normed(3, 64, 3), nn.PReLU(64)], 64
    for width, count in ((64, 3), (128, 4), (256, 14), (512, 3)):
        for block in range(count):
            first = [nn.BatchNorm2d(channels), *_normed(channels, width, 3), nn.PReLU(width)]
            second = _normed(width, width, 3, 1 if block else 2)
            shortcut = () if block else _normed(channels, width, 1, 2)
            layers.append(_Residual(*first, *second, shortcut=shortcut))
            channels = width
    head = [nn.Dropout(), nn.Flatten(), nn.Linear(512 * 49, 512), nn.BatchNorm1d(512)]
    return nn.Sequential(*layers, nn.BatchNorm2d(512), *head)


def resnet18(source):
    stem, blocks, channels = _normed(3, 64, 7, 2), [], 64
    named = {"conv1": stem[0], "bn1": stem[1], "fc": nn.Linear(512, 1000)}
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in range(2):
            stride = width // channels
            first, second = _normed(channels, width, 3, stride), _normed(width, width, 3)
            shortcut = _normed(channels, width, 1, stride) if stride > 1 else ()
            names = ["conv1", "bn1", "conv2", "bn2", "downsample.0", "downsample.1"]
            parts = zip(names, (*first, *second, *shortcut), strict=False)
            named |= {f"layer{stage}.{block}.{name}": part for name, part in parts}
            blocks += [_Residual(*first, nn.ReLU(), *second, shortcut=shortcut), nn.ReLU()]
            channels = width
    saved = load_file(hf_hub_download(source, "model.safetensors"))
    for name, part in named.items():
        part.load_state_dict({key: saved[f"{name}.{key}"] for key in part.state_dict()})
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), named["fc"]]
    return nn.Sequential(*stem, nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks, *head)


class _Text(nn.Module):
    def __init__(self, model, *results, **options):
        super().__init__()
        self.model, self.results, self.options = model, results, options

    def forward(self, tokens, mask):
        found = self.model(input_ids=tokens, attention_mask=mask, **self.options)
        return tuple(found[name] for name in self.results)


def bert_for_squad(source):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(source)
    return _Text(model, "start_logits", "end_logits")


def gpt2(source):
    return _Text(
        transformers.AutoModelForCausalLM.from_pretrained(source), "logits", use_cache=False
    )


FAMILIES = {
    "mnist": Family(mnist, (1, 28, 28)),
    "fer_plus": Family(fer_plus, (1, 64, 64)),
    "mobilenet": Family(mobilenet, (3, 224, 224)),
    "resnet18": Family(resnet18, (3, 224, 224), "timm/resnet18.a1_in1k"),
    "tiny_yolov2": Family(tiny_yolo, (3, 416, 416)),
    "arcface": Family(arcface, (3, 112, 112)),
    "vgg16": Family(vgg16, (3, 224, 224)),
    "bert_squad": Family(bert_for_squad, None, "distilbert/distilbert-base-cased-distilled-squad"),
    "gpt2": Family(gpt2, None, "distilbert/distilgpt2"),
}
