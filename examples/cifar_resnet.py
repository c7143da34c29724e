"""Trains a ResNet on CIFAR-10. Run it again to resume from the last finished epoch."""

import argparse
from pathlib import Path

import numpy as np

from singa_like import autograd, data, layer, module, opt
from singa_like.tensor import Tensor


def conv_norm(channels: int, kernel: int, stride: int = 1) -> layer.Layer:
    conv = layer.Conv2d(channels, kernel, stride=stride, padding=kernel // 2, bias=False)
    return layer.Sequential(conv, layer.BatchNorm2d())


class Block(layer.Layer):
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = conv_norm(channels, 3, stride), conv_norm(channels, 3)
        self.shortcut = conv_norm(channels, 1, stride) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        change = self.second(autograd.relu(self.first(x)))
        return autograd.relu(change + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(module.Module):
    def __init__(self, blocks: int, width: int) -> None:
        super().__init__()
        self.features = layer.Sequential(
            conv_norm(width, 3),
            layer.ReLU(),
            *(
                Block(width * 2**stage, stride=2 if stage > 0 and block == 0 else 1)
                for stage in range(3)
                for block in range(blocks)
            ),
        )
        self.scores = layer.Linear(10)

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.scores(self.features(images).mean(axis=(2, 3)))
        return scores

    def train_one_batch(self, images: Tensor, labels: Tensor) -> Tensor:
        loss = autograd.softmax_cross_entropy(self.forward(images), labels)
        self.optimizer(loss)
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of CIFAR-10's binary version")
    parser.add_argument("--checkpoint", type=Path, default="cifar_resnet.safetensors")
    parser.add_argument("--epochs", type=int, default=60, help="in all, counting earlier runs")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--blocks", type=int, default=3, help="in each stage; 3 makes ResNet-20")
    parser.add_argument("--width", type=int, default=16, help="channels in the first stage")
    options = parser.parse_args()
    if min(options.epochs, options.batch, options.blocks, options.width) < 1:
        parser.error("--epochs, --batch, --blocks and --width must be positive")

    model = ResNet(options.blocks, options.width)
    model.set_optimizer(opt.SGD(momentum=0.9, nesterov=True, weight_decay=5e-4))
    # Makes the weights, so that a checkpoint has something to load into.
    model.compile([Tensor((options.batch, 3, 32, 32))])
    try:
        train, test = (data.from_cifar10(options.data, train=part) for part in (True, False))
        options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        done = model.load_states(options.checkpoint)["epoch"] if options.checkpoint.exists() else 0
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if done:
        print(f"{options.checkpoint} holds epoch {done} of {options.epochs}")
    normalize = data.Normalize(mean=128, std=64)
    augment = [data.RandomCrop(32, padding=4, mode="reflect"), data.Flip(), normalize]
    training = data.Loader(train, options.batch, shuffle=True, transform=augment, cache=True)
    testing = data.Loader(test, options.batch, transform=normalize, cache=True)
    # The batches depend only on the epoch, so a resumed run sees those of an unbroken one.
    training.epoch = done
    # After loading, or the saved schedule would override a new --epochs.
    model.optimizer.lr = opt.CosineDecay(0.1, options.epochs * len(training))

    for epoch in range(done + 1, options.epochs + 1):
        model.train()
        loss = np.mean([model(x, y).item() for x, y in training])
        model.eval()
        hits = [(model(x).argmax(1) == y).numpy() for x, y in testing]
        model.save_states(options.checkpoint, {"epoch": epoch})
        print(f"epoch {epoch}: loss {loss:.3f}, test accuracy {np.concatenate(hits).mean():.3f}")


if __name__ == "__main__":
    main()
