"""A tour of Tensors, in which every operation runs at once, as in NumPy."""

import argparse

from singa_like import autograd, tensor
from singa_like.tensor import Tensor


def broadcasting_and_indexing() -> None:
    numbers = tensor.arange(1, 5)
    table = numbers[:, None] * numbers
    print("times table:", table.numpy(), sep="\n")
    print("last row, backwards:", table[-1, ::-1].numpy())
    print("entries above 8:", table[table > 8].numpy())
    table[table % 2 == 1] = 0
    print("sum of each row's even entries:", table.sum(axis=1).numpy())


def gradients() -> None:
    x = Tensor(data=[1.0, 2.0, 3.0], requires_grad=True)
    (slope,) = autograd.grad((x**3).sum(), x, create_graph=True)
    # With create_graph, a gradient has a history like any other Tensor.
    (curvature,) = autograd.grad(slope.sum(), x)
    print("first derivative of x^3 at 1, 2, 3:", slope.numpy())
    print("second derivative:", curvature.numpy())


def regression(steps: int) -> None:
    """Recovers y = 2 x0 - 3 x1 + 0.5 from noisy samples."""
    x = Tensor((256, 2)).gaussian(0, 1)
    y = 2 * x[:, 0] - 3 * x[:, 1] + 0.5 + Tensor((256,)).gaussian(0, 0.1)

    # stores_grad marks the parameters, which are what backward gives gradients for.
    w, b = Tensor((2,), stores_grad=True), Tensor((), stores_grad=True)
    for _ in range(steps):
        loss = ((x @ w + b - y) ** 2).mean()
        for parameter, gradient in autograd.backward(loss):
            parameter.data -= 0.1 * gradient
    print(f"fitted: y = {w[0]:.1f} x0 {w[1]:+.1f} x1 {b:+.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100, help="of gradient descent")
    options = parser.parse_args()
    broadcasting_and_indexing()
    gradients()
    regression(options.steps)


if __name__ == "__main__":
    main()
