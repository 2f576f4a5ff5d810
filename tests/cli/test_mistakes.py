from pathlib import Path

import numpy as np
import onnx
import pytest


def only_error(outcome) -> str:
    assert (outcome.status, outcome.out) == (1, "")
    (message,) = (line for line in outcome.err.splitlines() if line.startswith("error: "))
    return message


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("compile absent.onnx", "absent.onnx"),
        ("compile junk.txt", "junk.txt"),
        ("compile hf://acme", "hf://owner/repo/model.onnx"),
        ("compile net.lsm", "already compiled"),
        ("compile net.onnx -o absent/net.lsm", "no folder 'absent'"),
        ("compile net.onnx -o .", "not a regular file"),
        ("compile net.onnx --target z80", "z80"),
        ("compile net.onnx --precision f7", "f7"),
        ("compile net.onnx --shape scale", "as in x=n,3,224,224"),
        ("compile net.onnx --shape scale=1,-2,1", "'-2' is neither a size nor a name"),
        ("compile net.onnx --shape scael=1,2,1", "scael"),
        ("run absent.lsm", "absent.lsm"),
        ("run net.lsm --target x86-64-v3", "--target needs the source model"),
        ("run net.onnx --dim n=many", "'many' is not a size"),
        ("run net.onnx --dim n=1 --dim n=2", "twice for 'n'"),
        ("run net.onnx --dim m=3", "no dimension named 'm'; it has 'batch', 'n'"),
        ("run net.onnx --input ids=ids.npy", "no input named 'ids'"),
        ("run net.onnx --input input_ids=ids.npy", "99"),
        ("run net.onnx --input scale=ids.npy", "scale"),
        ("run net.onnx --input scale=absent.npy", "absent.npy"),
        ("run net.onnx --input scale=junk.txt", "'junk.txt' is not a .npy file"),
        ("run net.onnx --input scale=objects.npy", "'objects.npy' is not a .npy file"),
        ("run net.onnx --inputs ids.npy", "'ids.npy' is not a .npz file"),
        ("inspect net.lsm --ir imported", "--ir needs the source model"),
        ("inspect net.lsm --asm kernel", "--asm needs the source model"),
        ("inspect net.onnx --ir nowhere", "no stage named 'nowhere'"),
        ("inspect net.onnx --asm nothing", "nothing"),
        ("inspect net.onnx --bytecode --json", "choose one"),
        ("bench net.lsm --against onnxruntime", "--against needs the source model"),
        ("bench net.onnx --against abacus", "no engine named 'abacus'"),
    ],
)
def test_one_message_names_the_cause(cli, command_line: str, cause: str) -> None:
    Path("junk.txt").write_text("neither a model nor an array")
    np.save("ids.npy", np.array([[99]]))
    np.save("objects.npy", np.array([None]))
    assert cause in only_error(cli(command_line))


@pytest.mark.parametrize(
    "command_line",
    [
        "compile net.onnx -o ./net.onnx",
        "compile net.onnx -o link.lsm",
        "compile net.onnx -o net.data",
        "run net.onnx -o net.onnx",
        "run net.onnx --inputs in.npz -o in.npz",
    ],
)
def test_what_a_command_reads_is_never_overwritten(cli, command_line: str) -> None:
    model = onnx.load("net.onnx")
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    Path("link.lsm").symlink_to("net.onnx")
    np.savez("in.npz", input_ids=np.array([[1]]))
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert "refusing to overwrite" in only_error(cli(command_line))
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_a_failed_run_keeps_the_old_output(cli) -> None:
    Path("out.npz").write_text("old")
    np.save("ids.npy", np.array([[99]]))
    only_error(cli("run net.onnx --input input_ids=ids.npy -o out.npz"))
    assert Path("out.npz").read_text() == "old"


@pytest.mark.parametrize("command_line", ["run", "run net.onnx --threads 0", "fly net.onnx"])
def test_wrong_usage_has_its_own_status(cli, command_line: str) -> None:
    outcome = cli(command_line)
    assert outcome.status == 2
    assert "Usage: lissom" in outcome.err


def test_the_default_output_replaces_an_earlier_build_and_nothing_else(cli) -> None:
    assert [cli("compile net.onnx").status for _ in range(2)] == [0, 0]
    Path("net.lsm").unlink()
    Path("net.lsm").write_text("a microscope's image")
    assert "not a compiled model" in only_error(cli("compile net.onnx"))
    assert Path("net.lsm").read_text() == "a microscope's image"
    assert cli("compile net.onnx -o net.lsm").status == 0


def test_external_data_is_kept_whatever_its_suffix(cli) -> None:
    model = onnx.load("net.onnx")
    onnx.save(model, "net.onnx", save_as_external_data=True, location="w.lsm", size_threshold=0)
    assert "which this command reads" in only_error(cli("compile net.onnx -o w.lsm"))
