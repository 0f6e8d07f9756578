"""Every file of cuda_src compiles for the oldest supported GPUs and for Hopper, and the host reads it as nvcc does."""

import re
import shutil
import subprocess

import pytest

from tmva_dnn.backends.cuda import sources

TANH, SIGMOID = "Function{0, 0, TANH}", "Function{0, 0, SIGMOID}"
WINDOWS = {f"AXIS_{axis}": "5, 5, 3, 1, 1, 1, 1" for axis in range(3)} | {"CHANNELS": 4, "FILTERS": 4}
TILE = {"TILE_ROWS": 128, "TILE_COLUMNS": 32, "TILE_DEPTH": 32, "WARPS_DOWN": 8, "WARPS_ACROSS": 1, "STAGES": 2}
CELLS = {"GATE": SIGMOID, "CANDIDATE": TANH, "SQUASH": TANH, "CLIP": 0, "PEEPHOLES": 0, "COUPLED": 0, "CELL": "LSTM"}
CHAIN = {"LAYER_LIST": f"{{3, 5, {TANH}, 2.0, 1u, 1u}}, {{5, 1, {SIGMOID}, 1.0, 0u, 0u}}"}
WIDTHS = {"OUT_WIDTH": 4, "FUNCTION": TANH, "A_WIDTH": 4, "B_WIDTH": 4, "A_ALONG_DEPTH": 1, "B_ALONG_DEPTH": 0}

# Files that can share their settings share one run of nvcc.
GROUPS = {
    "activation batch dropout ending interpolate loss normalization turning update": {
        "HIGH": 64,
        "WIDE": 16,
        "FUNCTION": TANH,
    },
    "strided chain": CHAIN | {"SCALED_LAYERS": 1, "RESULT": "int", "TOTAL": "double"},
    "chain_training": CHAIN | {"EVENTS": 2, "PATCH_LIST": "0, 2", "LOSS": "SQUARED_ERROR", "RULE": "ADAM"},
    "dense recurrent_spread": TILE | WIDTHS | CELLS | {"HIDDEN": 16},
    "convolution recurrent_steps": TILE
    | WIDTHS
    | WINDOWS
    | CELLS
    | {"GROUPS": 1, "POOL": "1, 1, 1", "PASS": "FORWARD"},
    "convolution_direct": WINDOWS | WIDTHS | {"BACKWARDS": 0, "PIXELS": 1, "SUMS": 1, "PLANAR": 0},
    "patches sequence recurrent_tiled": WINDOWS | CELLS | {"RUN": 4, "THREADS": 32, "HIDDEN": 7, "FEATURES": 3},
    "narrow shallow": {"DEPTH": 8, "EACH": 3, "OUTPUTS": 3, "SHARERS": 256, "FUNCTION": TANH, "LOSS": "SQUARED_ERROR"},
    "pool recurrent_resident": WINDOWS
    | CELLS
    | {
        "RUN": 4,
        "WINNER": "char",
        "MAXIMUM": 1,
        "COUNT_PADDING": 0,
        "HIDDEN": 8,
        "ROWS": 2,
        "HELD": 2,
        "SLICES": 2,
        "BACKWARD": 0,
        "FEATURES": 2,
    },
}
TARGETS = {"sm_75": (0, 0), "sm_90a": (3, 1)}


def test_the_groups_cover_all_files():
    assert sorted(" ".join(GROUPS).split()) == sorted(path.stem for path in sources.FOLDER.glob("*.cu"))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("group", GROUPS)
def test_compiles(group, target, tmp_path):
    hardware = dict(zip(("TENSOR_PRODUCTS", "WARP_GROUPS"), TARGETS[target], strict=True))
    lines = [f"#define {name} {value}" for name, value in ({"REAL": "float"} | hardware | GROUPS[group]).items()]
    lines += [f'#include "{family}.cu"' for family in group.split()]
    lines.append("template <int N, class... A> constexpr bool takes(void (*)(A...)) { return sizeof...(A) == N; }")
    for family in group.split():
        for kernel in re.findall(r"^KERNEL (\w+)", sources.text(family), re.MULTILINE):
            lines.append(f"static_assert(takes<{len(sources.signature(family, kernel).starts)}>({kernel}));")
    (tmp_path / "all.cu").write_text("\n".join(lines))
    command = ["nvcc", "--cubin", "-std=c++17", f"-arch={target}", f"-I{sources.FOLDER}", "all.cu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_kernel_waits_for_the_one_before():
    for path in sources.FOLDER.glob("*.cu"):
        assert set(re.findall(r"^KERNEL [^{]*\{\s*(\S+)", path.read_text(), re.MULTILINE)) == {"await_inputs();"}, path
