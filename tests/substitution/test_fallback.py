"""Models that Lissom cannot run, in a program that also has ONNX Runtime."""

import pytest


def test_a_refused_model_runs_on_onnx_runtime_with_one_warning(python):
    script = """
        import pickle, warnings, pytest, onnxruntime as ort
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
        warnings.simplefilter("always")
        x, inverse = [[2, 0], [0, 4]], [[0.5, 0], [0, 0.25]]
        options = ort.SessionOptions()
        options.enable_profiling = True
        first = ort.InferenceSession("refused.onnx")
        second = ort.InferenceSession("refused.onnx", options)
        copy = pickle.loads(pickle.dumps(first))
        assert run(first, x) == run(second, x) == run(copy, x) == inverse
        assert "Inverse" in open(second.end_profiling()).read()
        assert [(x.name, x.shape) for x in first.get_inputs()] == [("x", [2, 2])]

        binding = first.io_binding()
        binding.bind_cpu_input("x", np.array(x, np.float32))
        binding.bind_output("y")
        first.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == inverse

        with pytest.raises(InvalidArgument, match="^[^:]*: 2 : INVALID_ARGUMENT : Invalid rank"):
            run(first, [1])
        (stopped := ort.RunOptions()).terminate = True
        with pytest.raises(Fail, match="terminate flag"):
            first.run(None, {"x": np.array(x, np.float32)}, stopped)
    """
    errors = python(script, "exec --").stderr
    assert errors.count("FallbackWarning: ") == 1
    assert "refused.onnx runs on ONNX Runtime" in errors
    assert "Inverse" in errors


def test_what_both_engines_refuse_is_lissoms_error_and_no_warning(python):
    script = """
        import pytest, lissom, onnxruntime as ort
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        with pytest.raises(lissom.UnsupportedError, match="NoSuchOperator"):
            ort.InferenceSession("unknown.onnx")
        with pytest.raises(NoSuchFile):
            ort.InferenceSession("absent.onnx")
        with pytest.raises(lissom.Error, match="no precision"):
            ort.InferenceSession("square.onnx", precision="f8")
        session = ort.InferenceSession("lookup.onnx")
        with pytest.raises(lissom.ExecutionError):
            run(session, [3], np.int64)
        with pytest.raises(lissom.InputError):
            run(session, [[0]], np.int64)
        assert run(session, [2], np.int64) == [7]
    """
    assert "Warning" not in python(script, "exec --").stderr


def test_a_failure_in_a_call_falls_back_to_the_model_that_was_opened(python):
    script = """
        import os, lissom, onnxruntime as ort
        from lissom.compat.runner import VariantRunner
        options = ort.SessionOptions()
        table = ort.OrtValue.ortvalue_from_numpy(np.float32([1, 2, 3]))
        options.add_initializer("table", table)
        square = ort.InferenceSession("square.onnx")
        lookup = ort.InferenceSession("lookup.onnx", options)
        os.replace("random.onnx", "square.onnx")
        os.remove("lookup.onnx")
        calls = []
        def fail(*_):
            calls.append(1)
            raise lissom.UnsupportedError("this variant is lacking")
        VariantRunner.run = fail
        assert run(square, [3]) == [9] and run(square, [4]) == [16] and len(calls) == 1
        assert run(lookup, [2], np.int64) == [3]
    """
    assert python(script, "exec --").stderr.count("this variant is lacking") == 2


def test_nothing_falls_back_unless_lissom_is_in_onnx_runtimes_place(python):
    script = """
        import pytest, lissom, onnxruntime
        with pytest.raises(lissom.UnsupportedError):
            lissom.InferenceSession("refused.onnx")
    """
    python(script)


@pytest.mark.parametrize("severity", [2, 3])
def test_onnx_runtime_logs_as_much_as_the_program_asked_for(python, severity):
    script = f"""
        import onnx, onnxruntime as ort
        model = onnx.load("refused.onnx")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1), "unused"))
        ort.set_default_logger_severity({severity})
        ort.InferenceSession(model.SerializeToString())
    """
    assert ("Removing initializer" in python(script, "exec --").stderr) == (severity == 2)
