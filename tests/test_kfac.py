"""K-FAC against explicit Kronecker products. Run as a script, this is the job for several ranks."""

import copy
import math
import pickle
import re
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_info

from singa_like import autograd, device, distributed, layer, module, opt, tensor
from tests.support import (
    Classifier,
    assert_close,
    assert_same_states,
    batch,
    mpirun,
    normal,
    randn,
    run_python,
)

LR, DAMPING = 0.5, 0.01
# Inverting multiplies float64's rounding by the damped factors' condition numbers.
EXACT = 1e-10


def wide(*shape, seed=0):
    return tensor.from_numpy(normal(*shape, seed=seed).astype(np.float64))


def plain_kfac(**options):
    settings = {"momentum": 0, "kl_clip": 0, "factor_every": 1, "inverse_every": 1}
    return opt.KFAC(LR, damping=DAMPING, **settings | options)


def with_ones(rows):
    return np.column_stack([rows, np.ones(len(rows))])


def factors(inputs, douts, samples=None):
    return inputs.T @ inputs / len(inputs), douts.T @ douts * (samples or len(douts))


def solve(a, g, gradient):
    pi = math.sqrt((np.trace(a) / len(a)) / (np.trace(g) / len(g)))
    root = math.sqrt(DAMPING)
    fisher = np.kron(a + pi * root * np.eye(len(a)), g + root / pi * np.eye(len(g)))
    return np.linalg.solve(fisher, gradient.ravel()).reshape(gradient.shape)


def natural(inputs, douts, samples=None):
    return solve(*factors(inputs, douts, samples), inputs.T @ douts)


def directions(optimizer, loss, *weights, **options):
    """What a step takes off each of the weights, for a learning rate of 1."""
    before = [w.numpy() for w in weights]
    optimizer(loss, **options)
    return [(old - w.numpy()) / LR for old, w in zip(before, weights, strict=True)]


def pulled(y, seed=1):
    """A loss, and its gradient for `y`."""
    dy = wide(*y.shape, seed=seed)
    return (y * dy).sum(), dy.numpy()


def test_a_linear_layer_that_is_used_twice_over_several_axes(graph):
    dense, xs = layer.Linear(3), [wide(2, 5, 4), wide(6, 4, seed=2)]
    losses, dys = zip(*(pulled(dense(x), seed) for seed, x in enumerate(xs, 3)), strict=True)
    inputs = np.vstack([x.numpy().reshape(-1, 4) for x in xs])
    expected = natural(with_ones(inputs), np.vstack([dy.reshape(-1, 3) for dy in dys]))
    found = directions(plain_kfac(), losses[0] + losses[1], dense.W, dense.b)
    assert_close(np.vstack(found), expected, EXACT)


@pytest.mark.parametrize(("rank", "groups", "bias"), [(1, 4, True), (2, 1, True), (3, 2, False)])
def test_a_convolution_has_factors_for_each_group(graph, rank, groups, bias):
    kind = getattr(layer, f"Conv{rank}d")
    conv, x = kind(4, 2, stride=2, padding=1, group=groups, bias=bias), wide(3, 4, *[3] * rank)
    loss, dy = pulled(conv(x))
    dw, *db = directions(plain_kfac(), loss, *conv.get_params().values())
    padded = np.pad(x.numpy(), [(0, 0)] * 2 + [(1, 1)] * rank)
    windows = sliding_window_view(padded, [2] * rank, range(2, 2 + rank))
    windows = np.moveaxis(windows[:, :, *[slice(None, None, 2)] * rank], 1, 1 + rank)
    douts = np.moveaxis(dy, 1, -1).reshape(-1, groups, 4 // groups)
    patches = windows.reshape(len(douts), groups, -1)
    found = np.column_stack([dw.reshape(4, -1), *db]).reshape(groups, 4 // groups, -1)
    for n in range(groups):
        inputs = with_ones(patches[:, n]) if bias else patches[:, n]
        assert_close(found[n].T, natural(inputs, douts[:, n], samples=3), EXACT)


def unrolled(kind, weights, x):
    """The outputs of a cell; and for each step, its state and its two products."""
    wx, wh, b = (w.detach() for w in weights)
    wx.requires_grad = wh.requires_grad = True
    h = c = tensor.from_numpy(np.zeros((x.shape[1], 2)))
    outputs, states, products = [], [], []
    for step in x:
        states.append(h.numpy())
        products.append((p := step @ wx, q := h @ wh))
        if kind is layer.GRU:
            gates = autograd.sigmoid(p[:, :4] + q[:, :4] + b[:4])
            new = autograd.tanh(p[:, 4:] + b[4:6] + gates[:, :2] * (q[:, 4:] + b[6:]))
            h = new + gates[:, 2:] * (h - new)
        else:
            gates = autograd.sigmoid(z := p + q + b)
            c = gates[:, 2:4] * c + gates[:, :2] * autograd.tanh(z[:, 4:6])
            h = gates[:, 6:] * autograd.tanh(c)
        outputs.append(h)
    return tensor.stack(outputs), np.vstack(states), *zip(*products, strict=True)


@pytest.mark.parametrize("kind", [layer.GRU, layer.LSTM])
def test_both_weights_of_a_recurrent_layer_share_its_bias(graph, kind):
    cell, x = kind(None, 2), wide(3, 4, 5)
    loss, _ = pulled(cell(x)[0])
    weights = list(cell.get_params().values())
    device.get_default_device().EnableGraph(False)
    y, states, *products = unrolled(kind, weights, x)
    dps, dqs = (np.vstack(autograd.grad(pulled(y)[0], p, retain_graph=True)) for p in products)
    device.get_default_device().EnableGraph(graph)
    for_wx = natural(with_ones(x.numpy().reshape(12, 5)), dps)
    for_wh, for_b = natural(with_ones(states), dqs), np.zeros(8)
    for_b[: dps.shape[1]] += for_wx[-1]
    for_b[[0, 1, 2, 3, 6, 7] if kind is layer.GRU else slice(None)] += for_wh[-1]
    found = directions(plain_kfac(), loss, *weights)
    for actual, expected in zip(found, (for_wx[:-1], for_wh[:-1], for_b), strict=True):
        assert_close(actual, expected, EXACT)


def test_averages_stale_inverses_trust_region_decay_and_momentum():
    settings = {"kl_clip": 0.05, "factor_every": 2, "inverse_every": 3, "factor_decay": 0.6}
    optimizer = plain_kfac(momentum=0.5, weight_decay=0.1, **settings)
    dense, averages, velocity, shares = layer.Linear(3), [0, 0], 0, []
    for step in range(7):
        x = wide(8 + step, 4, seed=step)
        loss, dy = pulled(dense(x), seed=step + 10)
        inputs, weights = with_ones(x.numpy()), np.vstack([dense.W.numpy(), dense.b.numpy()])
        if step % 2 == 0:
            gain = max(0.4, 1 / (step // 2 + 1))
            pairs = zip(averages, factors(inputs, dy), strict=True)
            averages = [(1 - gain) * old + gain * new for old, new in pairs]
        if step % 3 == 0:
            inverted = averages
        direction = solve(*inverted, inputs.T @ dy)
        shares.append(min(1, math.sqrt(0.05 / LR**2 / np.sum(direction * (inputs.T @ dy)))))
        velocity = 0.5 * velocity + shares[-1] * direction + 0.1 * weights
        assert_close(np.vstack(directions(optimizer, loss, dense.W, dense.b)), velocity, EXACT)
    assert min(shares) < 1


@pytest.mark.parametrize(("inputs", "outputs"), [(6, 3), (3, 6)])
def test_a_factor_that_is_too_wide_keeps_its_diagonal(inputs, outputs):
    dense, x = layer.Linear(outputs), wide(8, inputs)
    loss, dy = pulled(dense(x))
    rows, optimizer = with_ones(x.numpy()), plain_kfac(max_width=4)
    kept = [np.diag(np.diag(f)) if len(f) > 4 else f for f in factors(rows, dy)]
    found = directions(optimizer, loss, dense.W, dense.b)
    assert_close(np.vstack(found), solve(*kept, rows.T @ dy), EXACT)
    assert max(x.size() for x in curvature(optimizer, "W").values()) <= 16


def curvature(optimizer, name):
    return optimizer.get_states()["parameters"][name]["factors"]


def test_a_bias_that_is_frozen_or_left_out_leaves_the_block():
    dense, x, optimizer = layer.Linear(3), wide(8, 4), plain_kfac(inverse_every=9)
    optimizer(pulled(dense(x))[0])
    for is_frozen in (False, True):
        dense.b.requires_grad = not is_frozen
        loss, dy = pulled(dense(x))
        chosen = None if is_frozen else [dense.W]
        dw, db = directions(optimizer, loss, dense.W, dense.b, params=chosen)
        assert_close(dw, natural(x.numpy(), dy), EXACT)
        assert not db.any()


def test_other_parameters_take_plain_steps():
    """Here two biases of one tied weight, and the bias of a frozen one."""
    x, (first, second, frozen) = wide(8, 4), (layer.Linear(4, 3).to_type("float64") for _ in "abc")
    second.W, frozen.W.requires_grad = first.W, False
    loss, dy = pulled(first(x) + second(2 * x) + frozen(x))
    weights = first.W, frozen.W, first.b, second.b, frozen.b
    tied, unmoved, *biases = directions(plain_kfac(), loss, *weights)
    assert_close(tied, natural(np.vstack([x, 2 * x]), np.vstack([dy, dy])), EXACT)
    assert not unmoved.any()
    assert_close(biases, [dy.sum(0)] * 3)


def test_a_layer_that_an_operator_gives_no_gradient_is_left_alone():
    class First(autograd.Operator):
        def forward(self, x, _):
            return x.clone()

        def backward(self, dy):
            return dy, None

    used, unused, x = layer.Linear(3, bias=False), layer.Linear(3), wide(8, 4)
    loss, dy = pulled(*First()(used(x), unused(x)))
    moved, unmoved = directions(plain_kfac(), loss, used.W, unused.W)
    assert_close(moved, natural(x.numpy(), dy), EXACT)
    assert not unmoved.any()


def test_clipping_limits_the_natural_gradient():
    dense, x = layer.Linear(3, bias=False), wide(8, 4)
    loss, dy = pulled(dense(x))
    expected = natural(x.numpy(), dy)
    (found,) = directions(plain_kfac(clip_norm=0.01), loss, dense.W)
    assert_close(found, 0.01 * expected / np.linalg.norm(expected), EXACT)


def test_sixteen_bit_weights_have_wide_factors():
    dense, x, optimizer = layer.Linear(3), randn(8, 4).as_type("float16"), plain_kfac()
    dy = normal(8, 3, seed=1).astype(np.float16)
    optimizer((dense(x) * tensor.from_numpy(dy)).sum())
    expected = factors(with_ones(x.numpy()), dy.astype(np.float64))
    for name, factor in zip(("inputs", "outputs"), expected, strict=True):
        assert curvature(optimizer, "W")[name].dtype == np.float32
        assert_close(curvature(optimizer, "W")[name][0], factor)


def test_moments_that_overflow_are_left_out_and_zero_ones_do_no_harm():
    dense, optimizer = layer.Linear(3, bias=False), plain_kfac(kl_clip=0.001)
    optimizer.damping = 0
    assert not directions(optimizer, dense(tensor.zeros((8, 4))).sum(), dense.W)[0].any()
    before = curvature(optimizer, "W")
    optimizer(dense(randn(8, 4) * 1e30).sum() * 1e-30)
    assert_same_states(curvature(optimizer, "W"), before)
    assert np.isfinite(dense.W.numpy()).all()


def classifier(*, graph=True):
    return Classifier(opt.KFAC(factor_every=2, inverse_every=4), graph=graph)


def train(model, steps):
    for step in steps:
        model(*batch(seed=step))
    return model


def all_states(model):
    states = model.get_states()
    for name, fields in model.optimizer.get_states()["parameters"].items():
        kept = {"steps": fields["steps"], **fields["slots"], **fields.get("factors", {})}
        states |= {f"{name}/{key}": value for key, value in kept.items()}
    return states


def test_new_settings_compile_nothing(dev):
    model = train(classifier(), range(5))
    compiles = dev.stats()["compiles"]
    optimizer = model.optimizer
    optimizer.lr, optimizer.damping, optimizer.kl_clip, optimizer.factor_decay = 0.1, 1, 0.5, 0.5
    train(model, range(5, 14))
    assert dev.stats()["compiles"] == compiles


@pytest.mark.parametrize("way", ["file", "states", "deepcopy", "pickle"])
def test_a_run_resumes_bit_for_bit_between_inversions(way, tmp_path):
    model, resumed = train(classifier(), range(3)), Classifier(opt.KFAC())
    if way == "file":
        model.save_states(tmp_path / "run")
        resumed.load_states(tmp_path / "run")
    elif way == "states":
        resumed.set_states(model.get_states())
        resumed.optimizer.set_states(model.optimizer.get_states())
    else:
        resumed = copy.deepcopy(model) if way == "deepcopy" else pickle.loads(pickle.dumps(model))
    assert_same_states(*(all_states(train(each, range(3, 7))) for each in (model, resumed)))


@pytest.mark.parametrize("done", [0, 4])
def test_a_step_that_fails_changes_nothing(done):
    model = train(classifier(), range(done))
    before, (x, y) = all_states(model), batch()
    with pytest.raises(IndexError):
        model(x, y + 3)
    kept = all_states(model)
    assert_same_states({name: kept.pop(name) for name in before}, before)
    assert not any(np.any(value) for value in kept.values())
    expected = all_states(train(classifier(), range(6)))
    assert_same_states(all_states(train(model, range(done, 6))), expected)


@pytest.mark.one_device
def test_lapack_has_one_thread_and_its_failure_changes_nothing(monkeypatch):
    def fail(_):
        counts = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        raise MemoryError(f"at most {max(counts, default=1)} thread")

    model = train(classifier(), range(4))
    before = all_states(model)
    monkeypatch.setattr(np.linalg, "inv", fail)
    with pytest.raises(MemoryError, match="at most 1 thread"):
        model(*batch())
    assert_same_states(all_states(model), before)


def test_what_cannot_work_is_refused():
    dense, x = layer.Linear(4, 3), randn(8, 4)
    with pytest.raises(ValueError, match="accumulate must be 1"):
        opt.KFAC(accumulate=2)
    with pytest.raises(ValueError, match="inverse_every must be a positive integer"):
        opt.KFAC(inverse_every=0)
    with pytest.raises(TypeError, match="Call the optimizer on the loss"):
        opt.KFAC().update(dense.W, dense.W)
    with pytest.raises(RuntimeError, match=r"within autograd\.checkpoint"):
        opt.KFAC()(autograd.checkpoint(dense, x).sum())
    with pytest.raises(RuntimeError, match="depends on no parameter"):
        opt.KFAC()(x.sum())
    with pytest.raises(ValueError, match="KFAC cannot make sharded updates"):
        opt.DistOpt(opt.KFAC(), shard=True)
    for kind in ("sparse", "partial"):
        with pytest.raises(ValueError, match=f"KFAC cannot make {kind} updates"):
            getattr(opt.DistOpt(opt.KFAC()), f"backward_and_{kind}_update")(dense(x).sum())


class Reader(module.Module):
    """Only the first samples of a batch go through `extra`."""

    def __init__(self, optimizer, *, graph):
        device.get_default_device().SetRandSeed(0)
        self.conv, self.extra = layer.Conv1d(2, 3, 2), layer.Linear(3, 4)
        self.to_type("float64").set_optimizer(optimizer)
        self.graph(graph)

    def train_one_batch(self, x, y, extras):
        h = self.conv(x).sum(2)
        loss = autograd.softmax_cross_entropy(h, y)
        if extras:
            loss = loss + tensor.square(self.extra(h[:extras])).sum() / len(h)
        self.optimizer(loss)


def read(model, steps, *, shared):
    """Rank 0 has four samples, and rank 1 two; or, on step 2, a repeat that weighs nothing."""
    for step in steps:
        count = 4 if step == 2 else 6
        own = np.arange(count)
        if shared:
            own = own[4:] if distributed.rank() else own[:4]
            distributed.weigh(len(own))
        rows = own if len(own) else np.arange(2)
        x = normal(6, 2, 4, seed=step).astype(np.float64)[rows]
        model(tensor.from_numpy(x), tensor.from_numpy(rows % 3), int((own < 3).sum()))
    return all_states(model)


def job(path):
    def new_kfac():
        return opt.KFAC(factor_every=1, inverse_every=2)

    expected = read(Reader(new_kfac(), graph=False), range(4), shared=False)
    inverse, costs = np.linalg.inv, []
    np.linalg.inv = lambda x: costs.append(len(x) * x.shape[1] ** 3) or inverse(x)
    for graph in (False, True):
        model = Reader(opt.DistOpt(new_kfac()), graph=graph)
        read(model, range(3), shared=True)
        model.save_states(path)
        found = read(model, [3], shared=True)
        assert found.keys() == expected.keys()
        for name, value in found.items():
            assert_close(np.asarray(value), expected[name], EXACT)
            own = np.asarray(value) * (1 if distributed.rank() else -1)
            assert not np.any(distributed.total(own)), name
    costs.clear()
    resumed = Reader(opt.DistOpt(opt.KFAC()), graph=True)
    distributed.barrier()
    resumed.load_states(path)
    read(resumed, [3], shared=True)
    assert_same_states(read(resumed, [4], shared=True), read(model, [4], shared=True))
    print(f"inverted {len(costs) // 2} at a cost of {sum(costs) // 2}.")


@pytest.mark.one_device
def test_two_ranks_equal_one_process_and_share_the_inversions(tmp_path):
    result = mpirun(2, "-m", "tests.test_kfac", tmp_path / "run")
    assert result.returncode == 0, result.stdout
    counts, costs = np.array(re.findall(r"inverted (\d+) at a cost of (\d+)", result.stdout), int).T
    assert counts.tolist() == [2, 2]
    assert sorted(costs) == [4**3 + 4**3, 5**3 + 3**3]


@pytest.mark.one_device
def test_the_example_takes_at_most_half_the_steps_of_tuned_sgd():
    small = "--digits", 1000, "--batch", 100, "--loss", 0.02, "--momenta", 0.9
    result = run_python("examples/kfac.py", *small)
    assert (result.returncode, result.stderr) == (0, "")
    sgd, kfac = map(int, re.findall(r": (\d+) steps, [\d.]+ s", result.stdout)[-2:])
    assert 2 * kfac <= sgd


if __name__ == "__main__":
    job(sys.argv[1])
