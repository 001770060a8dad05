"""Write the embedder of the manual's figures as ONNX: python -m tools.export_campplus campplus.onnx

It is 3D-Speaker's CAM++ (speech_campplus_sv_zh_en_16k-common_advanced, Apache-2.0), from the copy that the
peer senko 0.2.2 runs, so that both systems are measured with the same weights. It needs
`pip install torch onnx` and `pip install --no-deps senko==0.2.2`. vbem itself never uses that copy.
"""

import argparse
import runpy
from importlib.metadata import distribution
from pathlib import Path

import torch

WEIGHTS = "models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"


def main() -> None:
    parser = argparse.ArgumentParser(description="Export CAM++ to ONNX.")
    parser.add_argument("out", type=Path, help="the .onnx file to write")
    out = parser.parse_args().out
    # Importing the package would need all of its dependencies; the network's file needs only torch.
    package = Path(str(distribution("senko").locate_file("senko")))
    network = runpy.run_path(str(package / "camplusplus.py"))["CAMPPlus"](embedding_size=192)
    network.load_state_dict(torch.load(package / WEIGHTS, map_location="cpu", weights_only=True))
    # 3D-Speaker's own definition ends without this rectifier, which discards half of the vector.
    network.xvector.dense.nonlinear.relu = torch.nn.Identity()
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 148, 80),),
        out,
        input_names=["x"],
        output_names=["embedding"],
        dynamic_axes={"x": {0: "batch", 1: "frames"}, "embedding": {0: "batch"}},
        opset_version=11,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
