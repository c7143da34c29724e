"""The update rules against their formulas, and which parameters they reach."""

import copy

import numpy as np
import pytest

from singa_like import opt, tensor
from tests.support import Classifier, assert_close, assert_same_states, batch, normal, parameter


def sgd(p, gradients, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    v = 0
    for gradient in gradients:
        g = gradient + weight_decay * p
        v = momentum * v + (1 - dampening) * g
        p = p - lr * (g + momentum * v if nesterov else v)
    return p


def adam(p, gradients, lr, beta_1=0.9, beta_2=0.999, epsilon=1e-8, weight_decay=0):
    m = v = 0
    for step, gradient in enumerate(gradients, 1):
        g = gradient + weight_decay * p
        m, v = beta_1 * m + (1 - beta_1) * g, beta_2 * v + (1 - beta_2) * g * g
        p = p - lr * m / (1 - beta_1**step) / (np.sqrt(v / (1 - beta_2**step)) + epsilon)
    return p


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        (opt.SGD, sgd, {}),
        (opt.SGD, sgd, {"dampening": 0.3}),
        (opt.SGD, sgd, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        (opt.SGD, sgd, {"momentum": 0.9, "nesterov": True}),
        (opt.Adam, adam, {}),
        (opt.Adam, adam, {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.1, "weight_decay": 0.1}),
    ],
)
def test_updates_follow_the_formula(graph, kind, formula, options, by_hand):
    start, gradients = normal(5, 19), normal(4, 5, 19, seed=1)
    w, optimizer = parameter(start), kind(0.1, **options)
    for gradient in gradients:
        if by_hand:
            optimizer.update(w, tensor.from_numpy(gradient))
            optimizer.step()
        else:
            optimizer((w * gradient).sum())
    assert_close(w, formula(start.astype(float), gradients.astype(float), 0.1, **options))
    assert optimizer.step_counter == 4


def test_a_parameter_that_joins_late_has_its_own_step_count(graph):
    early, late, optimizer = parameter([0]), parameter([0]), opt.Adam(0.1)
    optimizer(early * 3)
    optimizer(early * 1 + late * 2)
    assert_close(early, [adam(0, [3, 1], 0.1)])
    assert_close(late, [adam(0, [2], 0.1)])


def test_half_precision_parameters_keep_their_state_in_float32(graph):
    w = tensor.Tensor((3,), dtype="float16", stores_grad=True)
    opt.Adam(0.1)(w * 1e-4)
    assert_close(w, np.full(3, adam(0, [1e-4], 0.1)))


def test_params_limits_the_update(graph):
    a, b = parameter([1]), parameter([1])
    opt.SGD(0.5)(a * b, params=[a])
    assert (float(a), float(b)) == (0.5, 1)


def test_reaching_no_parameter_raises(graph):
    with pytest.raises(RuntimeError, match="no parameter"):
        opt.SGD()(parameter([1]).detach() * 2)
    with pytest.raises(RuntimeError, match="among params"):
        opt.SGD()(parameter([1]) * 2, params=[parameter([1])])


def test_a_deep_copy_of_a_model_trains_on_with_its_optimizers_state(graph):
    model = Classifier(opt.Adam(0.1), graph=graph)
    model(*batch())
    twin = copy.deepcopy(model)
    for each in (model, twin):
        each(*batch(seed=1))
    assert_same_states(twin.get_states(), model.get_states())


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: opt.SGD(-0.1), ValueError, "lr.*-0.1"),
        (lambda: opt.SGD(float("nan")), ValueError, "lr.*nan"),
        (lambda: opt.SGD([parameter([1])]), TypeError, "lr must be a number"),
        (lambda: opt.SGD(nesterov=True), ValueError, "nesterov"),
        (lambda: opt.Adam(beta_2=1), ValueError, "beta_2"),
        (lambda: opt.SGD().update(parameter([1]), tensor.ones((2,))), ValueError, r"\[2\].*\[1\]"),
    ],
)
def test_misuse_raises(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_an_assigned_hyperparameter_is_checked_too():
    with pytest.raises(TypeError, match="lr must be a number"):
        opt.SGD().lr = None
    with pytest.raises(ValueError, match="beta_1"):
        opt.Adam().beta_1 = 1
