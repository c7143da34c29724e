"""The workloads in JAX: the whole step under one jit, with donated buffers."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.workloads import Functions, Workload

EPSILON = 1e-5


class Jax(Functions):
    """XLA chooses its own layouts. Running statistics, which no loss depends on, are left out."""

    relu = staticmethod(jax.nn.relu)
    gelu = staticmethod(functools.partial(jax.nn.gelu, approximate=False))

    def as_weight(self, values, trains):
        return values if trains else None

    def swap_last_axes(self, x):
        return x.mT

    def linear(self, x, weight, bias):
        return x @ weight + bias

    def embedding(self, tokens, table):
        return jnp.asarray(table)[tokens]

    def conv(self, x, filters, bias, stride, padding, groups):
        margins = [(padding, padding)] * 2
        y = lax.conv_general_dilated(x, filters, (stride,) * 2, margins, feature_group_count=groups)
        return y if bias is None else y + bias[:, None, None]

    def max_pool(self, x, size, stride, padding):
        margins = [(0, 0)] * 2 + [(padding, padding)] * 2
        return lax.reduce_window(
            x, -jnp.inf, lax.max, (1, 1, size, size), (1, 1, stride, stride), margins
        )

    def batch_norm(self, x, scale, bias, mean, variance):
        unit = jax.nn.standardize(x, (0, 2, 3), epsilon=EPSILON)
        return unit * scale[:, None, None] + bias[:, None, None]

    def layer_norm(self, x, scale, bias):
        return jax.nn.standardize(x, epsilon=EPSILON) * scale + bias

    def attention(self, q, k, v, causal):
        return jax.nn.dot_product_attention(q, k, v, is_causal=causal)


def sgd(count, weight, gradient, velocity):
    velocity = 0.9 * velocity + gradient
    return weight - 0.01 * velocity, velocity


def adam(count, weight, gradient, mean, square):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    change = mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
    return weight - 0.001 * change, mean, square


def training_step(workload: Workload, variant: str):
    f = Jax()
    jax.eval_shape(lambda x: f.run(workload.model, x), workload.batch()[0])
    rule, slots = (adam, 2) if workload.optimizer == "adam" else (sgd, 1)
    trained = [n for n, weight in enumerate(f.weights) if weight is not None]
    state = {
        n: (jnp.asarray(f.weights[n]), *(jnp.zeros_like(f.weights[n]) for _ in range(slots)))
        for n in trained
    }
    count = 0

    def loss_of(weights, x, y):
        f.weights = [weights.get(n) for n in range(len(f.weights))]
        logs = jax.nn.log_softmax(f.run(workload.model, x))
        return -jnp.take_along_axis(logs, y[..., None], -1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state, count, x, y):
        loss, gradients = jax.value_and_grad(loss_of)({n: state[n][0] for n in trained}, x, y)
        return {n: rule(count, state[n][0], gradients[n], *state[n][1:]) for n in trained}, loss

    def step(x, y):
        nonlocal state, count
        count += 1
        state, loss = update(state, float(count), x, y)
        return float(jax.block_until_ready((state, loss))[1])

    return step
