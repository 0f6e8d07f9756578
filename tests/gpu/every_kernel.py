"""Launches each of our kernels on small, odd sizes, for compute-sanitizer. It fails if one of them was left out."""

import dataclasses
import re

from tmva_dnn.backends.cuda import sources
from tmva_dnn.backends.cuda.compiler import Modules
from tmva_dnn.backends.cuda.driver import open_device

from ..contract.cases import CASES
from ..contract.networks import STUDIES
from ..contract.sequence_cases import recurrent_case
from ..contract.sketch import Run, Sketch
from ..contract.targets import Target, Variant
from .test_kernels import FUSED, MANY_ROWS, dense_case, flattened_case, normalised_case, pooled_case

CHOSEN = (
    *(
        "dense-stack",
        "dense-9x2500x1-tanh",
        "activation-gelu",
        "softmax-17-axis1",
        "batchnorm-ragged",
        "dropout-17-0.1",
    ),
    *("binary-div-3x1-event1x5", "interpolate-7-33points", "conv-classifier", "conv-3x34x4x5x38", "mask-17-r"),
    *(
        "sequencepool-max-35-r",
        "sequencepool-mean-35-r",
        "recurrent-lstm-6x4x5x9-2xbidirectional-",
        "recurrent-gru-5x3x3x18-1xreverse",
    ),
    *("recurrent-lstm-5x3x70x300", "topk-19", "scatter-add", "gather-axis1-9", "compare-less-3x19", "where"),
)
VARIANT = Variant(debug=False)


def main():
    cases = [next(case for case in CASES if case.name.startswith(start)) for start in CHOSEN]
    cases += [dense_case(2100, 70, 300), normalised_case(9, (2, 11, 12)), flattened_case((3, 19, 17), 10)]
    cases += [normalised_case(9, (20, 11, 12)), MANY_ROWS, *FUSED]
    cases += [pooled_case("max", 4, (20, 7, 9), 8, 2, 2)]
    cases += [dataclasses.replace(recurrent_case("lstm", 1501, 3, 5, 35, "r"), trains=False)]
    for case in cases:
        sketch = Sketch(case, "float32", training=case.trains)
        Run(sketch, Target("cuda").backend(VARIANT), (sketch.data + sketch.weights) * case.trains, 1).results()
    for study in STUDIES:
        if study.name in ("dense-multiclass", "dense-clip_norm", "batchnorm"):
            study.trained("cuda", VARIANT)

    launched = {name for _, name in Modules.of(open_device(0))._functions}
    written = {name for path in sources.FOLDER.glob("*.cu") for name in re.findall(r"KERNEL (\w+)", path.read_text())}
    for_libraries = {"end", "write_patches"}
    not_on_every_device = {"spread_forward", "spread_backward", "fill", "pack", "sweep_tiled"}
    assert written - launched <= for_libraries | not_on_every_device, written - launched


if __name__ == "__main__":
    main()
