import csv
import io
import json
import subprocess
import sys
import threading

import numpy as np
import pytest

import lissom
from examples import tree_lstm
from lissom.profiling import collectors
from lissom.profiling.tally import MAX_TIMELINE
from lissom.runtime.assembler import assemble
from runtime.programs import lookup
from support.onnx_models import parse

HOSTILE = ['<script>alert("x")</script>', '=cmd|"/c",a;=1+1', "\x1b[2J\n\u202e"]
X = np.random.default_rng(0).standard_normal((5, 32), np.float32)
IDS = np.array([3, 1, 4, 1, 5])


@pytest.fixture(scope="module")
def exe():
    text = """(float[n, 32] x, int64[n] ids) => (y) {
        rows = Gather(table, ids)  a = Add(x, rows)  b = MatMul(a, w)  c = Relu(b)
        d = MatMul(c, w)  e = Relu(d)  y = MatMul(e, last)
    }"""
    shapes = {"table": (1000, 32), "w": (32, 32), "last": (32, 16)}
    model = parse(text, **{name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    for node, name in zip(model.graph.node, HOSTILE, strict=False):
        node.name = name
    return lissom.compile(model)


@pytest.fixture(scope="module")
def report(exe):
    return lissom.VirtualMachineProfiler(exe).profile(X, ids=IDS)


def kernel_rows(report):
    return [row for row in report.calls if row["kind"] == "kernel"]


def test_a_row_says_what_ran_on_what(report):
    first, second, third = kernel_rows(report)
    assert first["nodes"] == [*HOSTILE, "Relu:c"]
    assert (second["nodes"], third["nodes"]) == (["MatMul:d", "Relu:e"], ["MatMul:y"])
    assert first["operations"] == 5 * 32 * (1 + 2 * 32 + 1)
    assert (third["inputs"], third["outputs"]) == (["f32[5, 32]", "f32[1, 32, 16]"], ["f32[5, 16]"])
    assert (third["calls"], third["device"]) == (1, "cpu(0)")
    assert third["operations"] == 2 * 5 * 32 * 16
    assert third["bytes"] == 4 * (5 * 32 + 32 * 16 + 5 * 16)
    assert first["bytes"] < 4 * 1000 * 32, "only the rows that are looked up count"
    assert second["min_seconds"] <= second["mean_seconds"] <= second["max_seconds"]
    assert second["gflops"] == pytest.approx(second["operations"] / second["seconds"] / 1e9)
    assert second["gflops_of_limit"] == pytest.approx(second["gflops"] / report.limits["gflops"])


def test_the_vm_has_rows_and_the_shares_add_up(report):
    assert [row["name"] for row in report.calls[-2:]] == ["allocation", "VM overhead"]
    assert sum(row["share"] for row in report.calls) == pytest.approx(1)
    assert report.peak_bytes >= 2 * X.nbytes


def test_statistics_accumulate_until_reset(exe):
    vm = lissom.VirtualMachineProfiler(exe)
    expected = lissom.VirtualMachine(exe).run(X, IDS)
    np.testing.assert_array_equal(vm.run(X, IDS), expected)
    vm["main"](X[:2], IDS[:2])
    vm.invoke_stateful("main", X, IDS)
    vm.profile()
    last = kernel_rows(vm.get_report())[-1]
    assert (last["calls"], last["shapes_vary"]) == (3, True)
    assert last["operations"] == 2 * 12 * 32 * 16
    assert "in 3 runs" in vm.get_stat()
    vm.reset()
    assert vm.get_report().calls == []
    assert "in 0 runs" in vm.get_stat()


def test_threads_lose_no_runs(exe):
    vm = lissom.VirtualMachineProfiler(exe)
    threads = [
        threading.Thread(target=lambda: [vm.run(X, IDS) for _ in range(50)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [row["calls"] for row in kernel_rows(vm.get_report())] == [200] * 3


def test_mistakes_are_named_and_leave_it_usable(exe):
    vm = lissom.VirtualMachineProfiler(exe)
    with pytest.raises(lissom.Error, match="no inputs yet"):
        vm.run_individual()
    with pytest.raises(lissom.InputError, match="'colectors' is no option"):
        vm.profile(X, IDS, colectors=[])
    with pytest.raises(lissom.Error, match="MetricCollector"):
        vm.profile(X, IDS, collectors=[lissom.SystemCounters])
    with pytest.raises(lissom.ExecutionError, match="index 3000"):
        vm.profile(X, IDS * 1000)
    assert len(kernel_rows(vm.profile(X, IDS))) == 3


def test_each_kernel_is_timed_alone(exe, report):
    vm = lissom.VirtualMachineProfiler(exe)
    vm.set_input("main", X, IDS)
    alone = vm.run_individual(number=3, repeat=4)
    assert [row["name"] for row in alone.calls] == [row["name"] for row in kernel_rows(report)]
    assert all(0 < r["min_seconds"] <= r["seconds"] <= r["max_seconds"] for r in alone.calls)


def test_json_reads_back(report):
    again = lissom.Report.from_json(report.json())
    assert again == report
    assert (again.table(), again.csv(), again.trace()) == (
        str(report),
        report.csv(),
        report.trace(),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-9], "not a profile"),
        (lambda text: "[]", "not a profile"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
        (lambda text: text.replace('"nodes"', '"names"'), "lacks 'nodes'"),
        (lambda text: text.replace('"calls": 1,', '"calls": "1",'), "'1' as its calls"),
    ],
)
def test_other_json_is_refused(report, change, message):
    with pytest.raises(lissom.LoadError, match=message):
        lissom.Report.from_json(change(report.json()))


def places(item):
    keys = (
        item if isinstance(item, dict) else range(len(item[:3])) if isinstance(item, list) else ()
    )
    for key in list(keys):
        yield item, key
        yield from places(item[key])


def test_edited_json_is_refused_or_can_be_shown(report):
    content, refused = json.loads(report.json()), 0
    del content["calls"][1:], content["timeline"][:]
    content["timeline"].append([0, 0, 1])
    for parent, key in places(content):
        kept = parent[key]
        for parent[key] in (None, "s", 0, -1, 9, [], [1], {"a": "b"}, float("nan"), 10**400):
            try:
                again = lissom.Report.from_json(json.dumps(content))
            except lissom.LoadError:
                refused += 1
            else:
                assert all((again.table(), again.csv(), again.trace(), again.html()))
        parent[key] = kept
    assert refused > 100


def test_without_details_a_kernels_bytes_are_those_of_its_tensors():
    vm = lissom.VirtualMachineProfiler(assemble(lookup(np.arange(10, dtype=np.float32))))
    for report in (vm.profile(IDS), vm.run_individual()):
        assert report.calls[0]["bytes"] == 10 * 4 + 5 * 8 + 5 * 4


@pytest.mark.parametrize("reading", [None, {"a": "b"}, {"a": float("nan")}])
def test_a_collector_must_give_finite_numbers(exe, reading):
    class Odd(lissom.MetricCollector):
        def read(self):
            return reading

    with pytest.raises(lissom.Error, match=r"Odd.read\(\) must give finite numbers"):
        lissom.VirtualMachineProfiler(exe).profile(X, IDS, collectors=[Odd()])


def test_names_stay_plain_text(report):
    table = report.table()
    assert HOSTILE[0] in table
    assert all(line.isprintable() for line in table.split("\n"))
    rows = list(csv.DictReader(io.StringIO(report.csv())))
    assert len(rows) == len(report.calls)
    assert rows[0]["nodes"].split(" | ")[:2] == [HOSTILE[0], "'=cmd|\"/c\",a;'=1+1"]
    assert float(rows[0]["seconds"]) == report.calls[0]["seconds"]


def test_the_trace_has_each_event_in_order(report):
    events = [x for x in json.loads(report.trace())["traceEvents"] if x["ph"] == "X"]
    assert [x["name"] for x in events if x["cat"] == "kernel"] == [
        row["name"] for row in kernel_rows(report)
    ]
    assert [x["ts"] for x in events] == sorted(x["ts"] for x in events)


class Odometer(lissom.MetricCollector):
    """Rises by 7 at each reading, and by 100 more at each kernel's second one."""

    def start(self):
        self.readings = self.count = 0
        self.is_running = True

    def read(self):
        self.readings += 1
        self.count += 7 + 100 * (self.readings > 62 and self.readings % 2 == 0)
        return {"miles": np.int64(self.count)}

    def stop(self):
        self.is_running = False


def test_a_collector_plugs_in_and_its_own_cost_is_taken_off(exe):
    odometer = Odometer()
    report = lissom.VirtualMachineProfiler(exe).profile(X, IDS, collectors=[odometer])
    assert [row["metrics"] for row in kernel_rows(report)] == [{"miles": 100}] * 3
    assert "miles" in lissom.Report.from_json(report.json()).table()
    assert report.csv().partition("\n")[0].endswith(",miles")
    assert not odometer.is_running


def test_fresh_memory_shows_as_page_faults():
    exe = lissom.compile(parse("(float[n] x) => (y) { y = Relu(x) }"))
    vm = lissom.VirtualMachineProfiler(exe, memory_cfg="naive")
    report = vm.profile(np.ones(1 << 22, np.float32), collectors=[lissom.SystemCounters()])
    assert report.calls[0]["metrics"]["page_faults"] >= 8
    assert "context_switches" in report.calls[0]["metrics"]


def test_hardware_counters_count_or_say_why_not(exe):
    report = lissom.VirtualMachineProfiler(exe).profile(
        X, IDS, collectors=[lissom.HardwareCounters()]
    )
    if report.notes:
        assert "hardware counters are unavailable: " in report.table()
    else:
        assert report.calls[0]["metrics"]["instructions"] > 0


def test_counters_are_opened_and_read_as_linux_expects(monkeypatch):
    """With a software event in the place of the hardware's, which virtual machines lack."""
    software, task_clock, open_counter = 1, 1, collectors._open_counter
    monkeypatch.setattr(
        collectors, "_open_counter", lambda *a: open_counter(software, task_clock, a[2])
    )
    counters = lissom.HardwareCounters(["cycles"])
    try:
        counters.start()
    except lissom.Error as error:
        pytest.skip(str(error))
    before = counters.read()["cycles"]
    sum(range(100_000))
    assert counters.read()["cycles"] > before
    counters.stop()


def test_a_tree_is_profiled_node_by_node():
    vm = lissom.VirtualMachineProfiler(lissom.compile(tree_lstm.encode))
    report = vm.profile(tree_lstm.random_tree(9, np.random.default_rng(0)))
    assert {row["calls"] for row in kernel_rows(report)} == {8, 9}
    assert all("tree_lstm.py" in row["nodes"][0] for row in kernel_rows(report))


LONG_LOOP = """
import resource, numpy, lissom
@lissom.function
def grow(x: lissom.f32[4], count: int) -> lissom.f32[4]:
    for _ in range(count):
        x = x * 0.5 + 1
    return x
vm = lissom.VirtualMachineProfiler(lissom.compile(grow))
peaks = []
for count in (30_000, 1_000_000):
    vm.reset()
    vm.run(numpy.ones(4, "f"), count)
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
report = vm.get_report()
calls = max(row["calls"] for row in report.calls if row["nodes"])
print(calls, len(report.timeline), peaks[1] - peaks[0])
"""


def test_a_million_iterations_take_no_more_memory_than_a_few(tmp_path):
    (script := tmp_path / "loop.py").write_text(LONG_LOOP)
    calls, timeline, kilobytes = map(int, subprocess.check_output([sys.executable, script]).split())
    assert (calls, timeline) == (1_000_000, MAX_TIMELINE)
    assert kilobytes < 8_000
