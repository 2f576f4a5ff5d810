import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from lissom.compiler.backends.cpu import winograd
from lissom.tuning import validation
from lissom.tuning.budget import Budget
from lissom.tuning.variants import VariantCompiler
from support.onnx_models import assert_same, compilation, onnx_runtime, parse
from support.servers import Server
from support.tuning import assert_dense_is_right, dense_model, normal, query, trial_count


def tune(path, model=None, **options):
    options = {"inputs": {"n": 64}, "trials": 4, "progress": False} | options
    return lissom.tune(model or dense_model(), path, **options)


def compile_quietly(model, path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", lissom.TuningWarning)
        return lissom.compile(model, tuning=path, **options)


def test_a_winner_is_reported_applied_and_right_at_every_size(path, slow_defaults, capfd):
    report = tune(path, trials=6, inputs=[{"n": 64}, {"x": normal(9, 96)}], progress=True)
    [task], [layer] = report.tasks, report.layers
    assert (report.trials, sum(task["trials"].values()), trial_count(path)) == (6, 6, 6)
    assert task["is_tuned"]
    assert report.speedup == report.before / report.after > 1
    assert layer["nodes"] == task["nodes"]
    assert report.history == sorted(report.history, reverse=True)
    assert len(report.history) == 7
    assert "the whole model" in report.table()
    assert json.loads(report.json())["layers"] == report.layers
    assert task["name"] in capfd.readouterr().err
    for name, start in (("plot.png", b"\x89PNG"), ("plot.SVG", b"<?xml")):
        report.plot(path.with_name(name))
        assert path.with_name(name).read_bytes().startswith(start)

    tuned = compile_quietly(dense_model(), path)
    assert tuned._image != lissom.compile(dense_model())._image
    assert_dense_is_right(tuned)


def test_the_default_is_the_first_trial_and_a_second_run_goes_on(path):
    tune(path, trials=3)
    assert query(path, "SELECT ratio, detail FROM trials")[0] == (1, "the default")
    report = tune(path, trials=3)
    assert (report.trials, sum(report.tasks[0]["trials"].values())) == (3, 6)
    assert query(path, "SELECT count(DISTINCT trace) FROM trials") == [(6,)]


@pytest.mark.slow
def test_a_lucky_trial_does_not_survive_the_final_validation(path):
    tune(path, trials=1)
    query(path, "UPDATE trials SET trace = '[]', ratio = 0.1")
    query(path, "UPDATE verdicts SET trace = '[]'")
    report = tune(path, trials=0)
    assert report.speedup == 1
    assert "Nothing beat the untuned model" in report.table()
    assert compile_quietly(dense_model(), path)._image == lissom.compile(dense_model())._image


@pytest.mark.slow
def test_an_earlier_winner_stays_when_a_run_finds_nothing(path, slow_defaults):
    tune(path)
    [first] = query(path, "SELECT setting, trace FROM verdicts")
    assert tune(path, trials=0, inputs={"n": 100}).speedup > 1
    kept, added = query(path, "SELECT setting, trace FROM verdicts ORDER BY rowid")
    assert (kept, added[1]) == (first, first[1])
    assert json.loads(added[0])["sizes"] == [[100]]
    assert first[1] is not None


@pytest.mark.slow
def test_a_loss_with_other_threads_leaves_a_winner_in_place(path, slow_defaults, monkeypatch):
    tune(path, threads=1)
    winner = compile_quietly(dense_model(), path)._image
    monkeypatch.setattr(validation, "_MAX_WINNING_RATIO", 0)
    assert tune(path, trials=0, threads=2).speedup == 1
    with pytest.warns(lissom.TuningWarning, match="other threads or sizes"):
        assert lissom.compile(dense_model(), tuning=path)._image == winner
    one, two = (compile_quietly(dense_model(), lissom.Tuning(path, threads=n)) for n in (1, 2))
    assert one._image == winner != two._image == lissom.compile(dense_model())._image


@pytest.mark.slow
def test_two_tuners_share_a_file(path):
    with ThreadPoolExecutor() as threads:
        reports = list(threads.map(lambda seed: tune(path, trials=5, seed=seed), (1, 2)))
    assert [report.trials for report in reports] == [5, 5]
    assert trial_count(path) == 10
    assert_dense_is_right(compile_quietly(dense_model(), path))


@pytest.mark.slow
def test_a_remote_device_is_tuned_for_its_own_target(path, tmp_path, slow_defaults):
    with Server(tmp_path) as server, server.connect() as session:
        report = tune(path, remote={"address": server.address, "token": server.token}, threads=1)
    assert (report.target, report.threads, report.speedup > 1) == (session.target, 1, True)
    assert_dense_is_right(compile_quietly(dense_model(), path, target=session.target))


@pytest.mark.slow
def test_a_better_algorithm_is_found_and_applied(path, monkeypatch):
    """The default is made one that takes far more work: tiles that hold a single output."""
    model = parse(
        "(float[1, 32, 25, 25] x) => (y) { y = Conv<dilations = [10, 10]>(x, w) }",
        w=normal(64, 32, 3, 3) / 16,
    )
    monkeypatch.setattr(winograd, "_ranked_tiles", lambda *_: [(4, 4), None])
    report = tune(path, model, trials=4, inputs=None)
    [(subject, option)] = report.algorithms.items()
    assert subject == "conv 3x3 with dilation 10x10, 32 to 64 channels on 1x5x5"
    assert query(path, "SELECT trace FROM verdicts WHERE kernel = ?", subject) == [(f'"{option}"',)]
    tuned, feed = compile_quietly(model, path), {"x": normal(1, 32, 25, 25)}
    assert tuned.constants != lissom.compile(model).constants
    assert_same([lissom.VirtualMachine(tuned).run(feed).numpy()], onnx_runtime(model)(feed), 1e-4)


WEIGHTS = normal(48, 48) / 8


@lissom.function
def iterate(x: lissom.f32[40, 48], steps: int) -> lissom.f32[40, 48]:
    for _ in range(steps):
        x = lissom.ops.tanh(x @ WEIGHTS)
    return x


@pytest.mark.slow
def test_a_program_with_a_loop_is_tuned(path, slow_defaults):
    x = normal(40, 48)
    assert tune(path, iterate, inputs=(x, 3)).speedup > 1
    vm = lissom.VirtualMachine(compile_quietly(iterate, path))
    assert_same([vm.run(x, 2).numpy()], [np.tanh(np.tanh(x @ WEIGHTS) @ WEIGHTS)], 1e-4)


@lissom.function
def other(x: lissom.f32[64, 48]) -> lissom.f32[64, 48]:
    return lissom.ops.sigmoid(lissom.ops.tanh(x @ WEIGHTS) @ WEIGHTS + x)


@pytest.mark.slow
def test_each_function_keeps_its_winners(path, slow_defaults):
    tune(path, [iterate, other], inputs=(normal(40, 48), 3), trials=3)
    first = query(path, "SELECT kernel, trace FROM verdicts WHERE trace NOT NULL")
    report = tune(path, [iterate, other], function="other", inputs=None, trials=16)
    assert [task["is_tuned"] for task in report.tasks] == [True, True]
    both = query(path, "SELECT kernel, trace FROM verdicts WHERE trace NOT NULL")
    assert (len(first), len(both)) == (1, 3)
    assert first[0] in both


@pytest.mark.slow
def test_the_end_of_the_seconds_cuts_a_round_short_and_blames_no_candidate(path, monkeypatch):
    monkeypatch.setattr(Budget, "elapsed", property(lambda budget: 100 * budget.trials_done))
    monkeypatch.setattr(validation, "_MAX_SECONDS", 0.1)
    report = tune(path, trials=None, seconds=250)
    assert (report.trials, trial_count(path), report.seconds) == (3, 3, 300)


def test_sizes_that_differ_in_their_options_are_different_subjects():
    model = parse(
        """(float[1, 256, h, w] x) => (y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, k)
            b = MaxPool<kernel_shape = [1, 1], strides = [64, 64]>(a)
            y = Conv<pads = [1, 1, 1, 1]>(b, k)
        }""",
        k=normal(256, 256, 3, 3),
    )
    large, small = VariantCompiler(compilation(model), "main").choices.values()
    assert large[0].options != small[0].options


def test_a_model_with_no_kernel_says_so(path):
    report = tune(path, parse("(float[n] x) => (y) { y = Identity(x) }"), inputs=None)
    assert "No size was given for n" in report.table()
    assert "no kernel to tune" in report.table()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": -1}, "seconds must be"),
        ({"trials": 1.5}, "trials must be"),
        ({"seed": "a"}, "seed must be"),
        ({"target": ["host"]}, "one target"),
        ({"target": "z80"}, "unknown target"),
        ({"function": "other"}, "no function 'other'"),
        ({"inputs": 3}, "inputs must be"),
        ({"inputs": {"m": 3}}, "no dimension named 'm'"),
        ({"inputs": {"x": normal(3, 3)}}, "input 'x'"),
        ({"remote": 3}, "expected an rpc.Config"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_arguments_are_named(path, options, message):
    with pytest.raises(lissom.Error, match=message):
        tune(path, **options)
