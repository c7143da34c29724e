"""The update rules against their formulas, and which parameters they reach."""

import copy
import pickle

import numpy as np
import pytest

from singa_like import device, layer, opt, tensor
from tests.support import Classifier, assert_close, assert_same_states, batch, normal, parameter
from tests.test_transactions import interrupted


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


def adamw(p, gradients, lr, weight_decay=0):
    for step in range(len(gradients)):
        change = adam(0, gradients[: step + 1], lr) - adam(0, gradients[:step], lr)
        p = p * (1 - lr * weight_decay) + change
    return p


def rmsprop(p, gradients, lr, rho=0.9, epsilon=1e-8, weight_decay=0):
    h = 0
    for gradient in gradients:
        g = gradient + weight_decay * p
        h = h + g * g if rho is None else rho * h + (1 - rho) * g * g
        p = p - lr * g / np.sqrt(h + epsilon)
    return p


def adagrad(p, gradients, lr, **options):
    return rmsprop(p, gradients, lr, None, **options)


def feed(optimizer, weights, gradients, *, by_hand=False):
    pairs = list(zip(weights, np.array(gradients, np.float32), strict=True))
    if by_hand:
        for w, gradient in pairs:
            optimizer.update(w, tensor.Tensor(data=gradient, dtype=w.dtype))
        optimizer.step()
    else:
        optimizer(sum((w * gradient).sum() for w, gradient in pairs))
    device.get_default_device().Sync()


def pickled(value):
    return pickle.loads(pickle.dumps(value))


class Listed(opt.DecayScheduler):
    def __init__(self, *values):
        super().__init__(values[0])
        self.values = values

    def call(self, step):
        return self.values[step]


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
        (opt.AdamW, adamw, {"weight_decay": 0.3}),
        (opt.RMSProp, rmsprop, {}),
        (opt.RMSProp, rmsprop, {"rho": 0.5, "epsilon": 0.1, "weight_decay": 0.1}),
        (opt.AdaGrad, adagrad, {}),
        (opt.AdaGrad, adagrad, {"epsilon": 0.1, "weight_decay": 0.1}),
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
        (lambda: opt.RMSProp(rho=1), ValueError, "rho"),
        (lambda: opt.SGD(accumulate=0), ValueError, "accumulate"),
        (lambda: opt.CosineDecay(1, 0), ValueError, "decay_steps"),
        (lambda: opt.SGD().set_options([], lr=1), ValueError, "no parameters"),
        (lambda: opt.SGD().set_options(parameter([1]), clip_norm=1), TypeError, "clip_norm"),
        (lambda: opt.SGD().set_options(parameter([1]), lr=-1), ValueError, "lr"),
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


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (opt.Constant(2), [2, 2, 2, 2, 2]),
        (opt.ExponentialDecay(8, 2, 0.25), [8, 4, 2, 1, 0.5]),
        (opt.ExponentialDecay(8, 2, 0.25, staircase=True), [8, 8, 2, 2, 0.5]),
        (opt.CosineDecay(5, 3, 1), [5, 4, 2, 1, 1]),
        (opt.StepDecay(8, (1, 3), 0.5), [8, 4, 4, 2, 2]),
        (opt.WarmUp(3, 3), [1, 2, 3, 3, 3]),
        (opt.WarmUp(opt.ExponentialDecay(8, 1, 0.5), 2), [4, 8, 8, 4, 2]),
    ],
)
# Another test's parameter, with a `grad`, may not have been collected yet.
@pytest.mark.filterwarnings("ignore:.*changes nothing without update")
def test_schedules_give_their_values_and_are_restored(schedule, values):
    optimizer, found = opt.SGD(), []
    optimizer.set_states(opt.SGD(schedule).get_states())
    for _ in values:
        found.append(optimizer.lr_value)
        optimizer.step()
    assert found == pytest.approx(values)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (opt.SGD, "lr momentum dampening weight_decay"),
        (opt.RMSProp, "lr rho epsilon weight_decay"),
        (opt.AdamW, "lr beta_1 beta_2 epsilon weight_decay clip_norm"),
    ],
)
def test_any_hyperparameter_follows_a_schedule_without_a_compile(graph, kind, names):
    values, gradients = (0.5, 0.2, 0.7, 0.1), normal(4, 1, 7)
    scheduled, assigned = kind(**dict.fromkeys(names.split(), Listed(*values))), kind()
    a, b, compiles = parameter(normal(7)), parameter(normal(7)), set()
    for value, gradient in zip(values, gradients, strict=True):
        for name in names.split():
            setattr(assigned, name, value)
        feed(scheduled, [a], gradient), feed(assigned, [b], gradient)
        compiles.add(device.get_default_device().stats()["compiles"])
    assert a.numpy().tolist() == b.numpy().tolist()
    assert len(compiles) == 1


def test_a_schedule_that_passes_through_zero_keeps_its_term(graph):
    momenta, decays, compiles = (0, 0.5, 0, 0.5), (0.5, 0, 0, 0.5), set()
    w, optimizer, p, v = parameter([1]), opt.SGD(0.1, Listed(*momenta), 0, Listed(*decays)), 1, 0
    for gradient, (momentum, decay) in enumerate(zip(momenta, decays, strict=True), 1):
        feed(optimizer, [w], [[gradient]])
        compiles.add(device.get_default_device().stats()["compiles"])
        v = momentum * v + gradient + decay * p
        p -= 0.1 * v
    assert_close(w, [p])
    assert len(compiles) == 1


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(("scale", "share"), [(0, 1), (0.1, 1), (1, 0.4), (1e30, 4e-31)])
def test_clipping_limits_the_joint_norm(graph, scale, share, by_hand):
    a, b = parameter([0]), parameter([0])
    feed(opt.SGD(1, clip_norm=2), [a, b], [[3 * scale], [4 * scale]], by_hand=by_hand)
    assert_close(tensor.concatenate([a, b], 0), np.array([-3, -4]) * scale * share)


@pytest.mark.parametrize("by_hand", [False, True])
def test_accumulation_updates_with_the_clipped_mean(graph, by_hand):
    start, gradients = normal(7), normal(7, 7, seed=1)
    w, optimizer = parameter(start), opt.SGD(0.1, momentum=0.9, clip_norm=0.5, accumulate=3)
    for gradient in gradients:
        feed(optimizer, [w], [gradient], by_hand=by_hand)
    means = gradients[:6].astype(float).reshape(2, 3, 7).mean(1)
    clipped = means * 0.5 / np.linalg.norm(means, axis=1, keepdims=True)
    assert_close(w, sgd(start, clipped, 0.1, 0.9))
    assert optimizer.step_counter == 2


def test_a_parameter_that_a_batch_misses_counts_it_as_zero(graph):
    a, b, optimizer = parameter([0]), parameter([0]), opt.SGD(1, accumulate=2)
    optimizer(a * 4), optimizer(b * 6)
    assert (float(a), float(b)) == (-2, -3)


def test_lowering_accumulate_ends_a_short_group(graph):
    w, optimizer = parameter([0]), opt.SGD(1, accumulate=4)
    optimizer(w * 2)
    optimizer.accumulate = 1
    optimizer(w * 4), optimizer(w * 1)
    assert float(w) == -4


def test_sums_of_half_precision_gradients_do_not_overflow(graph):
    w = tensor.Tensor((1,), dtype="float16", stores_grad=True)
    optimizer = opt.SGD(0.5, accumulate=2)
    for _ in range(2):
        feed(optimizer, [w], [[40000]], by_hand=True)
    assert float(w) == -20000


def test_a_gradient_that_waits_does_not_follow_the_callers_tensor(graph):
    w, gradient, optimizer = parameter([0]), tensor.ones((1,)), opt.SGD(1, clip_norm=9)
    optimizer.update(w, gradient)
    gradient[0] = 5
    optimizer.step()
    assert float(w) == -1


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_batch_is_left_out_of_the_accumulation(graph, failing):
    model, twin = (Classifier(opt.Adam(0.1, accumulate=2), graph=graph) for _ in range(2))
    for seed in range(4):
        if seed == failing:
            with pytest.raises(IndexError):
                model(batch()[0], tensor.from_numpy(np.arange(4)))
        model(*batch(seed=seed)), twin(*batch(seed=seed))
    assert_same_states(model.get_params(), twin.get_params())
    assert model.optimizer.step_counter == 2


@pytest.mark.parametrize("earlier", [0, 1])
def test_ctrl_c_during_accumulation_is_all_or_nothing(dev, earlier):
    def outcome(call):
        w, optimizer = parameter([0]), opt.SGD(1, 0.5, accumulate=2)
        for _ in range(earlier):
            feed(optimizer, [w], [[2]])
        loss = w * 8
        dev.Sync()
        struck = interrupted(lambda: (optimizer(loss), dev.Sync()), call)
        feed(optimizer, [w], [[32]]), feed(optimizer, [w], [[128]])
        return struck, (float(w), optimizer.step_counter)

    (_, whole), (_, nothing), call = outcome(0), outcome(1), 2
    while (found := outcome(call))[0]:
        assert found[1] in (whole, nothing)
        call += 1
    assert whole != nothing


def test_a_schedule_out_of_range_loses_no_accumulated_gradient(graph):
    w, optimizer = parameter([0]), opt.SGD(Listed(-1), accumulate=2)
    optimizer(w * 2)
    with pytest.raises(ValueError, match=r"lr.*-1"):
        optimizer(w * 100)
    optimizer.lr = 1
    optimizer(w * 4)
    assert float(w) == -3


def test_parameters_may_have_their_own_options(graph):
    start, gradients = normal(3, 5), normal(3, 3, 5, seed=1)
    weights, optimizer = list(map(parameter, start)), opt.SGD(0.1, 0.9, weight_decay=0.2)
    optimizer.set_options(weights[1:], weight_decay=0)
    optimizer.set_options({"last": weights[2]}, lr_scale=opt.Constant(3), momentum=0)
    for gradient in gradients:
        feed(optimizer, weights, gradient)
    for n, settings in enumerate([(0.1, 0.9, 0, 0.2), (0.1, 0.9), (0.3,)]):
        assert_close(weights[n], sgd(start[n], gradients[:, n].astype(float), *settings))


@pytest.mark.parametrize("when", ["unnamed", "with params", "with options", "after a step"])
def test_states_are_restored_by_name(graph, when):
    source, target = (Classifier(opt.Adam(lr, accumulate=2), graph=graph) for lr in (0.1, 7))
    source.optimizer.set_options(source.out.W, lr_scale=2)
    for seed in range(3):
        source(*batch(seed=seed))
    weights, states = source.get_states(), source.optimizer.get_states()
    source(*batch(seed=3))
    if when == "after a step":
        target(*batch())
    target.set_states(weights)
    target.optimizer.set_states(states, target.get_params() if when == "with params" else None)
    if when == "with options":
        target.optimizer.set_options(target.out.W, lr_scale=2)
    states["parameters"]["out.W"]["gradient_sum"].set_value(9)
    states["parameters"]["out.W"]["slots"]["mean"].set_value(9)
    target(*batch(seed=3))
    assert_same_states(target.get_states(), source.get_states())


def test_states_that_do_not_fit_change_nothing():
    w, source, target = parameter([1, 2]), opt.Adam(0.1), opt.Adam(0.5)
    source(w.sum())
    states = source.get_states({"w": w})
    for changes, message in [
        ({"kind": "SGD"}, "that of SGD"),
        ({"accumulate": 0}, "accumulate must be"),
        ({"hyperparameters": {"rho": 0.5, "lr": -1}}, r"rho is not among.*lr must be"),
        ({}, r"w has shape \(2,\), not \(1,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            target.set_states(states | changes, {"w": w if changes else parameter([1])})
    with pytest.raises(ValueError, match="has no step_counter"):
        target.set_states({"kind": "Adam"})
    assert target.get_states() == opt.Adam(0.5).get_states()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
@pytest.mark.parametrize("with_model", [False, True])
def test_a_copy_trains_on_with_or_without_its_model(graph, duplicate, with_model):
    model = Classifier(opt.RMSProp(opt.CosineDecay(0.1, 5), accumulate=2), graph=graph)
    model.optimizer.set_options(model.out.b, lr_scale=2)
    for seed in range(3):
        model(*batch(seed=seed))
    twin = duplicate(model) if with_model else Classifier(duplicate(model.optimizer), graph=graph)
    twin.set_states(model.get_states())
    model(*batch()), twin(*batch())
    assert_same_states(twin.get_states(), model.get_states())


def test_a_layer_replaced_in_a_copy_starts_afresh(graph):
    model = Classifier(opt.Adam(0.1), graph=graph)
    model(*batch())
    twin = copy.deepcopy(model)
    twin.out = layer.Linear(8, 5)
    twin(*batch())
    steps = {name: s["steps"] for name, s in twin.optimizer.get_states()["parameters"].items()}
    assert (steps["out.W"], steps["hidden.W"]) == (1, 2)


def test_state_follows_a_parameter_to_another_dtype(graph):
    w, optimizer = parameter([0]), opt.Adam(0.1, accumulate=2)
    for gradient in (1, 3, 4):
        optimizer(w * gradient)
    optimizer(w.to_type("float64") * 6)
    assert_close(w, [adam(0, [2, 5], 0.1)], 1e-6)


def test_singas_dtype_argument_is_accepted():
    w = parameter([1.0])
    opt.SGD(lr=0.5, dtype=tensor.float16)(w * w)
    assert (w.dtype, w.item()) == (tensor.float32, 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", [opt.SGD, opt.Adam])
def test_steps_too_small_for_sixteen_bits_add_up(graph, kind, dtype):
    narrow, wide = tensor.Tensor(data=[1.0], dtype=dtype, stores_grad=True), parameter([1])
    optimizer = kind(1e-4)
    for step in range(300):
        optimizer(narrow + wide)
        if step == 150:
            states, optimizer = optimizer.get_states({"n": narrow, "w": wide}), kind()
            optimizer.set_states(states, {"n": narrow, "w": wide})
    assert float(narrow) == float(wide.as_type(dtype)) < 0.98


@pytest.mark.parametrize("first", [100, np.inf])
def test_what_rounding_left_does_not_outlive_the_value(graph, first):
    w, optimizer = tensor.Tensor(data=[first], dtype="bfloat16", stores_grad=True), opt.SGD(0.125)
    optimizer(w * 1)
    w.set_value(0)
    optimizer(w * 1)
    assert float(w) == -0.125
