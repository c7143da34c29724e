"""Exported libraries, called as a C program calls them."""

import contextlib
import platform
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from benchmarks.deployed import Api, Buffer
from singa_like import autograd, deploy, layer, module, parallel, tensor
from singa_like.backends.cpu.target import host
from tests.support import (
    ROOT,
    assert_close,
    assert_same,
    assert_same_states,
    normal,
    randn,
    run_python,
)

pytestmark = pytest.mark.one_device
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")

TOKENS = np.arange(5 * 48, dtype=np.int32).reshape(5, 48) % 11
HOSTILE = 'a"b */ /* \\ ??/ %s\n$(x) é'
TWO_LIBRARIES = r"""
#include <assert.h>
#include <fenv.h>
#include <stdio.h>
#include "first.h"
#include "second.h"

int main(void) {
  float x = 1, third, sixth;
  first_source one = {&x, 4};
  second_source two = {&x, 4};
  first_handle *first = first_create("first.weights", 1);
  second_handle *second = second_create("second.weights", 1);
  fesetround(FE_DOWNWARD);
  assert(!first_run(first, &one, 1, &(first_destination){&third, 4}, 1));
  assert(!second_run(second, &two, 1, &(second_destination){&sixth, 4}, 1));
  assert(fegetround() == FE_DOWNWARD && !fetestexcept(FE_ALL_EXCEPT));
  assert(!first_create("second.weights", 1));
  printf("%a\n%a\n%s\n%s", third, sixth, first_last_error(), second_last_error());
  first_destroy(first);
  second_destroy(second);
}
"""
LIFETIME = r"""
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "reader.h"
#define CALL(name) (__extension__(__typeof__(name) *) dlsym(library, #name))

static long status(const char *key) {
  char text[8192] = "";
  FILE *file = fopen("/proc/self/status", "r");
  assert(fread(text, 1, sizeof text - 1, file) && !fclose(file));
  return atol(strstr(text, key) + strlen(key));
}

int main(void) {
  static char memory[10][1 << 18];
  alarm(60);
  for (int turn = 0; turn < 4; turn++) {
    void *library = dlopen("./libreader.so", RTLD_NOW);
    reader_source tokens = {memory[9], CALL(reader_input)(0)->bytes};
    reader_destination outputs[9];
    for (int i = 0; i < 9; i++)
      outputs[i] = (reader_destination){memory[i], CALL(reader_output)(i)->bytes};
    reader_handle *handle = CALL(reader_create)("reader.weights", 2);
    assert(!CALL(reader_run)(handle, &tokens, 1, outputs, 9) && status("Threads:") == 2);
    int child = fork(), result;
    assert(!CALL(reader_run)(handle, &tokens, 1, outputs, 9) && status("Threads:") == 2);
    CALL(reader_destroy)(handle);
    if (!child) _exit(0);
    assert(wait(&result) == child && !result);
    assert(!dlclose(library) && !dlopen("./libreader.so", RTLD_NOW | RTLD_NOLOAD));
    while (status("Threads:") > 1) usleep(100); /* A joined thread takes a moment to go. */
    printf("%ld\n", status("VmSize:"));
  }
}
"""


class Reader(module.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.drop = layer.Embedding(11, 32), layer.Dropout(0.5)
        self.lstm, self.gru = layer.LSTM(32, 32), layer.GRU(32, 32)
        self.scores = layer.Linear(200)

    def forward(self, tokens):
        x = self.gru(self.lstm(self.drop(self.embed(tokens)))[0])[0].transpose((1, 0, 2))
        scores = self.scores(autograd.attention(x, x, x, causal=True))
        return {
            "scores": scores,
            "again": scores,
            "flat": scores.reshape((-1,)),
            "turned": x.transpose((2, 1, 0)),
            "echo": tokens,
            "is_even": tokens % 2 == 0,
            "table": self.embed.W,
            "constant": tensor.ones((2,)) * 3,
            "nothing": x[:0],
        }


@pytest.fixture(scope="module")
def reader(tmp_path_factory, _kernel_cache):
    """Its files, their functions, and the right results for `TOKENS`."""
    model = Reader()
    files = deploy.export_library(model, [TOKENS], tmp_path_factory.mktemp("reader"), name="reader")
    model.graph(False)
    return (
        files,
        Api(files),
        {k: y.numpy() for k, y in model.eval()(tensor.from_numpy(TOKENS)).items()},
    )


@contextlib.contextmanager
def created(api, files, threads=2):
    handle = api.create(bytes(files.weights), threads)
    assert handle, api.last_error()
    yield handle
    api.destroy(handle)


def run(api, handle, *inputs):
    outputs = api.empty_outputs()
    assert api.call(handle, inputs, outputs)() == 0, api.last_error()
    return outputs


def results(files, *inputs):
    with created(api := Api(files), files) as handle:
        return run(api, handle, *inputs)


def assert_right(outputs, expected):
    for found, wanted in zip(outputs, expected.values(), strict=True):
        assert found.dtype == wanted.dtype
        assert_close(found, wanted)


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def program(compiler, source, folder, *libraries):
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{folder}", f"-Wl,-rpath,{folder}"]
    output_of(compiler, source, *libraries, *flags, "-o", folder / "program")
    return folder / "program"


def onnx_model(nodes, inputs, outputs, **weights):
    given, wanted = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        for names in (inputs, outputs)
    )
    held = [numpy_helper.from_array(x, name) for name, x in weights.items()]
    graph = helper.make_graph(nodes, HOSTILE, given, wanted, held)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def test_a_cpp_program_gets_the_logits_of_mnist_with_no_python(tmp_path):
    exported = run_python("examples/deploy_mnist.py", tmp_path, "--epochs", 0)
    assert (exported.returncode, exported.stderr) == (0, "")
    classify = program(
        "c++", ROOT / "examples/deploy_mnist.cpp", tmp_path, f"-L{tmp_path}", "-llenet"
    )
    with (tmp_path / "digits.bin").open("rb") as digits:
        rows = np.loadtxt(
            output_of(classify, tmp_path / "lenet.weights", stdin=digits, env={}).splitlines()
        )

    assert_close(
        rows[0, 1:].astype(np.float32),
        np.float32(re.search("digit: (.*)", exported.stdout)[1].split()),
    )
    with np.load(ROOT / "examples/mnist_5k.npz") as data:
        accuracy = (rows[:, 0] == data["test_labels"]).mean()
    assert f"accuracy: {accuracy:.3f}" in exported.stdout
    linked = set(re.findall(r"\blib([\w+]+)\.so", output_of("ldd", classify)))
    assert {"lenet"} <= linked <= {"lenet", "c", "m", "pthread", "stdc++", "gcc_s"}
    assert (tmp_path / "liblenet.so").stat().st_size < 1e6


def test_scans_attention_and_every_kind_of_output(reader):
    files, api, expected = reader
    with (
        created(api, files, 1) as one,
        created(api, files, 0) as every,
        created(api, files, 5) as five,
    ):
        first, *others = (run(api, handle, TOKENS) for handle in (one, every, five))
    assert_right(first, expected)
    for outputs in others:
        assert_same(outputs[0], first[0])


def test_the_library_describes_its_tensors(reader):
    files, api, expected = reader
    tokens = api.input(0).contents
    assert (api.input_count(), tokens.name, tokens.dtype) == (1, b"tokens", b"int32")
    assert (tokens.shape[: tokens.rank], tokens.bytes) == ([5, 48], 960)
    assert [api.output(n).contents.name.decode() for n in range(api.output_count())] == [*expected]
    assert not api.input(1)
    assert not api.output(len(expected))
    assert 'Output 0: "scores", float32 [48, 5, 200]' in files.header.read_text()


def test_buffers_may_be_unaligned_and_are_not_overrun(reader):
    files, api, expected = reader
    arrays = [TOKENS, *expected.values()]
    padded = [np.full(x.nbytes + 130, 0xAB, np.uint8) for x in arrays]
    tokens, *outputs = (
        np.ndarray(x.shape, x.dtype, memory, 65) for x, memory in zip(arrays, padded, strict=True)
    )
    tokens[...] = TOKENS
    with created(api, files) as handle:
        assert api.call(handle, [tokens], outputs)() == 0
    assert_right(outputs, expected)
    assert_same(tokens, TOKENS)
    assert {byte for memory in padded for byte in (*memory[:65], *memory[-65:])} == {0xAB}


def test_a_bad_call_gets_a_message_and_leaves_the_handle_usable(reader):
    files, api, expected = reader
    outputs, beyond = api.empty_outputs(), TOKENS + 7 * (TOKENS == 10).astype(np.int32)
    with created(api, files) as handle:
        _, given, _, wanted, count = api.call(handle, [TOKENS], outputs).args
        null = (Buffer * 1)((None, TOKENS.nbytes))
        for call, message in [
            (api.call(handle, [beyond], outputs), r"is 17, outside \[-?\d+, 11\).*test_deploy.py"),
            (api.call(None, [TOKENS], outputs), "the handle is null"),
            (api.call(handle, [], outputs), "are 1 and 9, not 0 and 9"),
            (api.call(handle, [TOKENS], outputs[1:]), "are 1 and 9, not 1 and 8"),
            (api.call(handle, [TOKENS[1:]], outputs), "input 'tokens' has 960 bytes, not 768"),
            (api.call(handle, [TOKENS], outputs[::-1]), "output 'scores' has 192000 bytes, not 0"),
            (api.call(handle, [outputs[4]], outputs), "'echo' overlaps the input 'tokens'"),
            (
                api.call(handle, [TOKENS], [outputs[1], *outputs[1:]]),
                "overlaps the output 'scores'",
            ),
            (lambda: api.run(handle, None, 1, wanted, count), "array of inputs is null"),
            (lambda: api.run(handle, given, 1, None, count), "array of outputs is null"),
            (lambda: api.run(handle, null, 1, wanted, count), "data of the input 'tokens' is null"),
        ]:
            assert call() == -1
            assert re.search(message, api.last_error().decode())
        assert_right(run(api, handle, TOKENS), expected)


def test_create_refuses_bad_weights_and_arguments(reader, tmp_path):
    files, api, _ = reader
    good, path = files.weights.read_bytes(), tmp_path / "weights"

    def refusal(path, threads=1):
        assert api.create(path and bytes(path), threads) is None
        return api.last_error().decode()

    assert refusal(path) == f"cannot open {path}: No such file or directory"
    assert refusal(tmp_path) == f"cannot read {tmp_path}: Is a directory"
    assert refusal(None) == "the path of the weights is null"
    assert refusal(files.weights, -1) == "the number of threads must be from 0 to 512, not -1"
    for contents, message in [
        (b"", "is truncated"),
        (good[:-1], "is truncated"),
        (good + b"\0", "is damaged"),
        (good[:999] + bytes([good[999] ^ 128]) + good[1000:], "is damaged"),
        (good[:64] + good[72:80] + good[64:72] + good[80:], "is damaged"),
        (files.header.read_bytes(), "is not a weights file"),
    ]:
        path.write_bytes(contents)
        assert refusal(path) == f"{path} {message}"


def test_handles_work_on_several_threads_at_once(reader):
    (files, api, expected), together = reader, threading.Barrier(4)

    def work(number):
        tokens = np.roll(TOKENS, number, axis=1)
        with created(api, files, 1 + number % 3) as handle:
            assert api.create(bytes(files.weights), -1 - number) is None
            together.wait(60)
            for _ in range(10):
                assert_close(run(api, handle, tokens)[0], np.roll(expected["scores"], number, 0))
        return api.last_error().split()[-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [b"-1", b"-2", b"-3", b"-4"]


def test_a_handle_survives_a_fork_and_leaves_nothing_behind(reader):
    folder = reader[0].library.parent
    (folder / "main.c").write_text(LIFETIME)
    _, *sizes = output_of(program("cc", folder / "main.c", folder, "-ldl"), cwd=folder).split()
    assert sizes == [sizes[0]] * 3


def dividing_by(divisor):
    """With two divisors, since a single number would be compiled in."""
    divisors = tensor.from_numpy(np.float32([divisor, np.inf]))
    return lambda x: (x / divisors).sum()


def test_two_libraries_share_a_program_and_keep_its_rounding_mode(tmp_path):
    libraries = []
    for name, divisor in {"first": 3, "second": 6}.items():
        files = deploy.export_library(dividing_by(divisor), normal(1), tmp_path, name=name)
        symbols = output_of("nm", "-D", "--defined-only", "-j", files.library).split()
        assert [symbol.partition("_")[0] for symbol in symbols] == [name] * 8
        libraries.append(files.library)
    (tmp_path / "main.c").write_text(TWO_LIBRARIES)
    printed = output_of(
        program("cc", tmp_path / "main.c", tmp_path, *libraries, "-lm"), cwd=tmp_path
    )
    third, sixth, *errors = printed.split("\n")
    assert [float.fromhex(third), float.fromhex(sixth)] == np.float32([1 / 3, 1 / 6]).tolist()
    assert errors == ["second.weights was not exported with this library", ""]


def test_batch_norm_is_folded_and_the_module_is_unchanged(tmp_path):
    model = layer.Sequential(layer.Conv2d(8, 3), layer.BatchNorm2d(8), layer.Dropout(0.5)).train()
    x = randn(2, 3, 9, 9) + 2
    model(x)
    states = {name: state.numpy() for name, state in model.get_states().items()}
    files = deploy.export_library(model, [x], tmp_path)
    assert model.training
    assert_same_states(model.get_states(), states)
    assert_close(results(files, x.numpy())[0], model.eval()(x).numpy())
    (variance,) = (state for name, state in states.items() if "var" in name)
    assert variance.tobytes() not in files.weights.read_bytes()


def test_a_model_on_a_gpu_becomes_a_library_that_checks_its_indices(gpu, tmp_path):
    table = normal(11, 4)
    weight, tokens = (tensor.from_numpy(x, gpu) for x in (table, TOKENS))
    files = deploy.export_library(lambda x: autograd.embedding(x, weight), tokens, tmp_path)
    api, beyond = Api(files), TOKENS + 1
    with created(api, files) as handle:
        (rows,) = run(api, handle, TOKENS)
        assert_same(rows, table[TOKENS])
        assert api.call(handle, [beyond], [rows])() == -1


def test_an_onnx_model_whose_names_are_not_c(tmp_path):
    nodes = [helper.make_node("MatMul", [HOSTILE, "w"], ["*/"], HOSTILE)]
    x, w = normal(7, 20).T, normal(7, 33, seed=1)
    model = onnx_model(nodes, [HOSTILE], ["*/", HOSTILE, "w"], w=w)
    files = deploy.export_library(model, {HOSTILE: x}, tmp_path / "new" / HOSTILE.replace("/", ""))
    for found, wanted in zip(results(files, x.copy("C")), (x @ w, x, w), strict=True):
        assert_close(found, wanted)
    assert Api(files).input(0).contents.name.decode() == HOSTILE
    output_of(
        "cc",
        "-std=c99",
        "-Wall",
        "-Werror",
        "-fsyntax-only",
        "-include",
        files.header,
        "-xc",
        "-",
        input="",
    )
    assert sorted(files.library.parent.iterdir()) == sorted(files)


@on_x86
@pytest.mark.parametrize("cpu", ["x86-64", "skylake-avx512"])
def test_a_library_runs_only_where_its_processors_features_are(cpu, tmp_path):
    x, a, b = normal(24, 40), randn(40, 50, seed=1), randn(50, 70, seed=2)
    files = deploy.export_library(
        lambda x: (x @ (a @ b), (a @ b).sum(0) * x[0, 0]), x, tmp_path, cpu=cpu, cores=8
    )
    code = output_of("objdump", "-d", files.library)
    assert ("%zmm" in code, "%ymm" in code or "%zmm" in code) == (cpu != "x86-64",) * 2
    if cpu == "x86-64" or host().has("avx512bw"):
        assert_close(results(files, x)[0], x @ (a.numpy() @ b.numpy()))
        return
    api = Api(files)
    assert api.create(bytes(files.weights), 1) is None
    assert re.fullmatch(
        rb".*skylake-avx512, and this processor lacks:.* avx512bw.*", api.last_error()
    )
    # The work on the weights was done all the same.
    stored = np.frombuffer(files.weights.read_bytes(), np.float32, offset=64)
    product = (a.numpy() @ b.numpy()).ravel()
    assert np.abs(product[:, None] - stored).min(1).max() < 1e-4


class InNumPy(autograd.Operator):
    def forward(self, x):
        return tensor.from_numpy(np.cbrt(x.numpy()))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tensor.sort, "the op argsort needs Python"),
        (InNumPy(), r"numpy, called by InNumPy.forward at .*test_deploy.py:\d+"),
        (lambda x: x if x.sum() > 0 else -x, "reads a value.*__bool__, called by <lambda>"),
        (autograd.nonzero, "makes a shape from one: nonzero$"),
        (lambda x: x + tensor.random((3,)), "the op uniform draws random numbers"),
        (onnx_model([helper.make_node("NonZero", ["x"], ["y"])], "x", "y"), "in the NonZero node"),
        (
            onnx_model([helper.make_node("RandomNormalLike", ["x"], ["y"])], "x", "y"),
            "RandomNormalLike node 'y': it draws random numbers",
        ),
    ],
)
def test_what_needs_python_is_refused_by_name(model, message, tmp_path):
    with pytest.raises(deploy.ExportError, match=message):
        deploy.export_library(model, [normal(2, 3)], tmp_path / "new")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "../a b"}, "must be a letter and then"),
        ({"name": "pool"}, "pool_create is taken"),
        ({"name": "pthread"}, "pthread_create is taken"),
        ({"cores": 0}, "cores must be a positive integer"),
        pytest.param({"cpu": "zen9"}, "no x86-64 processor named 'zen9'", marks=on_x86),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        deploy.export_library(tensor.exp, normal(2), tmp_path, **options)


@pytest.mark.parametrize(
    ("compiler", "error", "message"),
    [
        ("cc -fno-such-flag", RuntimeError, "(?s)could not build.*no-such-flag"),
        ("no-cc", FileNotFoundError, "no 'no-cc'"),
    ],
)
def test_a_failed_build_keeps_the_earlier_export(compiler, error, message, reader, monkeypatch):
    folder = reader[0].library.parent
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setenv("CC", compiler)
    for target in (folder, folder / "new/inner"):
        with pytest.raises(error, match=message):
            deploy.export_library(tensor.exp, normal(2), target, name="reader")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_manual_names_everything_and_its_samples_run(tmp_path, monkeypatch):
    manual = (ROOT / "docs/deployment.md").read_text()
    assert [name for name in deploy.__all__ if f"`{name}" not in manual] == []
    monkeypatch.chdir(tmp_path)
    (in_python,), (in_c,) = (
        re.findall(rf"```{kind}\n(.*?)```", manual, re.DOTALL) for kind in ("python", "c")
    )
    exec(in_python, names := {})
    (tmp_path / "main.c").write_text(in_c)
    printed = output_of(program("cc", "main.c", tmp_path / "out", "-Lout", "-lscorer"))
    expected = names["net"](tensor.from_numpy(np.float32([[1, 2, 3, 4]])))
    assert_close(np.float32([printed.split()]), expected.numpy())


def test_a_model_of_slabs_is_exported_from_one_process(tmp_path):
    x = randn(1, 1, 3, 2)
    files = deploy.export_library(lambda x: (parallel.split(x) * 2).whole(), [x], tmp_path)
    with created(api := Api(files), files) as handle:
        assert_same(run(api, handle, x.numpy())[0], 2 * x.numpy())
