"""Every layer of a converted encoder is native, and gives transformers' vectors."""

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

from conformance import test_audio
from conformance.tiny_checkpoints import checkpoint
from conformance.tiny_towers import two_towers
from onnxtransform import Input, OnnxTransformer
from onnxtransform._converter.converting import convert_folder

_DEBERTA_V3 = {
    "relative_attention": True,
    "position_buckets": 8,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_biased_input": False,
}
_MODERN_BERT = {
    "num_hidden_layers": 2,
    "local_attention": 4,
    "global_attn_every_n_layers": 2,
    **dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1),
}
ARCHITECTURES = {
    "DebertaV2Model": _DEBERTA_V3,
    "DistilBertModel": {"hidden_dim": 24},
    "ModernBertModel": _MODERN_BERT,
    "MPNetModel": {},
    "XLMRobertaModel": {},
}
IDS = [np.random.default_rng(n).integers(5, 20, n).tolist() for n in (9, 30, 1, 17)]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_all_layers_are_one_native_step(tmp_path, architecture):
    (source := tmp_path / "source").mkdir()
    model = checkpoint(source, architecture, **ARCHITECTURES[architecture])
    convert_folder(source, tmp_path / "converted")
    table = pa.table({"ids": IDS, "types": [[0] * len(row) for row in IDS]})
    path, pad = tmp_path / "converted" / "model.onnx", model.config.pad_token_id
    inputs = {"input_ids": Input("ids", pad=pad, mask="attention_mask")}
    if b"token_type_ids" in path.read_bytes():
        inputs["token_type_ids"] = Input("types", pad=0)
    outputs = {"y": "last_hidden_state"}
    step = OnnxTransformer(path, inputs=inputs, outputs=outputs, backend="stream", layout="nested")
    ours = step.fit_transform(table).column(0).to_pylist()
    assert (step.plan_.native["Layers"], step.plan_.in_ort) == (1, 0), step.plan_.not_native
    for vectors, ids in zip(ours, IDS, strict=True):
        with torch.no_grad():
            expected = model(torch.tensor([ids])).last_hidden_state[0]
        np.testing.assert_allclose(vectors, expected, atol=1e-4, rtol=0)


def assert_native(path, output, expected, attentions=1, **feeds):
    """What lies before the first layer, such as a convolution, may run on ONNX Runtime."""
    table = pa.table({name: values.tolist() for name, values in feeds.items()})
    inputs = {name: Input(name) for name in feeds}
    step = OnnxTransformer(
        path, inputs=inputs, outputs={"y": output}, backend="stream", layout="nested"
    )
    ours = step.fit_transform(table).column(0).to_pylist()
    np.testing.assert_allclose(ours, expected.detach(), atol=1e-4, rtol=1e-4)
    assert (step.plan_.native["Layers"], step.plan_.native["Attention"]) == (1, attentions)
    return step.plan_


def test_layer_scale_and_interpolated_positions(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Dinov2Config(**sizes, image_size=32, patch_size=8, layerscale_value=0.5)
    model, pixels = transformers.Dinov2Model(config).eval(), torch.rand(2, 3, 24, 24)
    processor = transformers.BitImageProcessorPil(crop_size={"height": 24, "width": 24})
    for each in (model, processor):
        each.save_pretrained(tmp_path / "source")
    convert_folder(tmp_path / "source", tmp_path / "converted")
    path, expected = tmp_path / "converted" / "model.onnx", model(pixels).pooler_output
    assert not assert_native(path, "pooler_output", expected, pixel_values=pixels).not_native


def test_both_towers_of_clip(tmp_path):
    (source := tmp_path / "source").mkdir()
    two_towers(source, "CLIPModel", num_hidden_layers=1)
    convert_folder(source, folder := tmp_path / "converted")
    model, pixels = transformers.CLIPModel.from_pretrained(source), torch.rand(2, 3, 16, 16)
    expected = model.get_image_features(pixels).pooler_output
    plan = assert_native(
        folder / "vision_model.onnx", "image_embeds", expected, pixel_values=pixels
    )
    assert not plan.not_native
    texts = transformers.AutoTokenizer.from_pretrained(source)(
        ["a photo of a cat", "a dog"], padding=True, return_tensors="pt"
    )
    expected = model.get_text_features(**texts).pooler_output
    assert not assert_native(folder / "text_model.onnx", "text_embeds", expected, **texts).in_ort


def test_the_layers_behind_wav2vec2s_convolutions(tmp_path):
    test_audio.converted(tmp_path, transformers.Wav2Vec2ForCTC)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(tmp_path / "source")
    samples, path = torch.randn(2, 3000), tmp_path / "onnx form" / "model.onnx"
    assert_native(path, "logits", model(samples).logits, input_values=samples)
