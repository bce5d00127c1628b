"""Export the models of the streaming benchmarks with TorchScript, as most published files were.

Unlike ``convert``, this gives an encoder one vector for each row, so that plain ONNX Runtime can be
compared with it directly.

Usage: python -m benchmarks.export_models NAME DESTINATION
"""

import sys
import tempfile
from pathlib import Path

import onnx
import torch
import transformers


class Encoder(torch.nn.Module):
    """Token ids to the first token's hidden state."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids, attention_mask).last_hidden_state[:, 0]


class ImageClassifier(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(name)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values).logits


def export(name: str, destination: Path) -> None:
    if "resnet" in name or "/vit-" in name:
        module = ImageClassifier(name)
        examples = {"pixel_values": torch.zeros(2, 3, 224, 224)}
        axes = {0: "batch"}
    else:
        module = Encoder(name)
        mask = torch.ones(2, 16, dtype=torch.int64)
        mask[1, 8:] = 0  # with no padding in the example, the tracer drops the mask
        examples = {"input_ids": torch.full((2, 16), 5), "attention_mask": mask}
        axes = {0: "batch", 1: "tokens"}
    with tempfile.TemporaryDirectory() as folder:
        traced = f"{folder}/model.onnx"
        torch.onnx.export(
            module.eval(),
            tuple(examples.values()),
            traced,
            input_names=list(examples),
            output_names=["output"],
            dynamic_axes={**dict.fromkeys(examples, axes), "output": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
        destination.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(onnx.load(traced), destination, save_as_external_data=True, location="weights")


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
