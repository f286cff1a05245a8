"""The backbones that download from the hub, against their publishers' libraries."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw
from torchvision.ops import box_convert, box_iou
from torchvision.transforms.functional import pil_to_tensor

from models.backbones.network import load_backbone
from models.backbones.weights import fetch_backbone
from models.errors import ModelError
from pipeline.decoding.sound import spectrogram
from tests.models.backbones.support import assert_agree, normalised, pixels

pytestmark = pytest.mark.slow


def pretrained(name, folder):
    try:
        fetch_backbone(name, "", folder)
    except ModelError as error:
        if "hub cannot be reached" not in str(error):
            raise
        pytest.skip("the Hugging Face hub cannot be reached")
    return load_backbone(folder)


def clock_and_nothing():
    """A drawn clock in the upper right of one frame, and a blank frame."""
    frames = [Image.new("RGB", (298, 224), "tan") for _ in range(2)]
    pen = ImageDraw.Draw(frames[0])
    pen.ellipse((170, 20, 280, 130), fill="white", outline="black", width=5)
    for hour in range(1, 13):
        angle = torch.tensor(hour * torch.pi / 6)
        pen.text((225 + 40 * angle.sin(), 75 - 40 * angle.cos()), str(hour), fill="black", anchor="mm")
    pen.line([(225, 45), (225, 75), (245, 85)], fill="black", width=3)
    return torch.stack([pil_to_tensor(frame) for frame in frames]).permute(0, 2, 3, 1)[:, None]


def test_resnet18_is_timms(folder):
    backbone = pretrained("resnet18", folder)
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    resize, crop = timm.data.create_transform(**timm.data.resolve_model_data_config(reference)).transforms[:2]
    ours = backbone.card.preprocessing
    assert (ours.resize, ours.crop, ours.interpolation) == (
        resize.size,
        crop.size,
        resize.interpolation.value,
    )
    images = clock_and_nothing()
    assert_agree(backbone(images)["pooled"], reference(normalised(images)))


def test_vgg16_is_timms_in_every_layer(folder):
    found = pretrained("vgg16", folder)(images := clock_and_nothing()[:1, :, :, -224:])
    reference = timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
    conv5 = reference.features[:-1](normalised(images))
    pool5 = reference.forward_features(normalised(images))
    assert found["conv5"].shape == (1, 14, 14, 512)
    assert_agree(found["conv5"], conv5.permute(0, 2, 3, 1))
    assert_agree(found["grid"], pool5.permute(0, 2, 3, 1))
    assert_agree(found["fc6"], reference.pre_logits.fc1(pool5).relu().flatten(1))
    assert_agree(found["fc7"], reference.forward_head(pool5, pre_logits=True))


def test_dinov2_is_transformers(folder):
    from transformers import Dinov2Model

    backbone, images = pretrained("dinov2-small", folder), pixels(2, 1, 56, 84)
    expected = Dinov2Model.from_pretrained("facebook/dinov2-small")(normalised(images))
    found = backbone(images)
    assert_agree(found["pooled"], expected.pooler_output)
    assert_agree(found["grid"], expected.last_hidden_state[:, 1:].unflatten(1, (4, 6)))
    with pytest.raises(ModelError, match="whole number of 14x14 patches"):
        backbone(pixels(1, 1, 96, 96))


def test_detr_is_transformers_and_finds_a_clock_where_it_hangs(folder):
    from transformers import DetrForObjectDetection

    backbone, images = pretrained("detr", folder), clock_and_nothing()
    found = backbone(images)
    corners = box_convert(found["boxes"][0, 0], "cxcywh", "xyxy") * torch.tensor([298, 224] * 2)
    assert box_iou(corners[None], torch.tensor([[170, 20, 280, 130]])) > 0.75
    assert not any(values[1].any() for values in found.values())
    assert_agree(backbone(images[:1])["regions"], found["regions"][:1])

    expected = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")(normalised(images[:1]))
    score, query = expected.logits[0].softmax(-1)[:, :-1].amax(-1).max(0)
    assert_agree(found["scores"][0, 0], score)
    assert_agree(found["boxes"][0, 0], expected.pred_boxes[0, query])
    assert_agree(found["regions"][0, 0], expected.last_hidden_state[0, query])


def test_xclip_is_transformers_and_tells_a_motion_from_its_reverse(folder):
    from transformers import XCLIPModel

    backbone, clock = pretrained("xclip-base", folder), clock_and_nothing()[0, 0]
    pan = torch.stack([clock[:, left : left + 224] for left in range(0, 72, 9)])
    clips = torch.stack([pan, pan.flip(0)])
    reference = XCLIPModel.from_pretrained("microsoft/xclip-base-patch32").requires_grad_(False)
    frames = normalised(clips).transpose(1, 2)
    found = backbone(clips)
    assert_agree(found["pooled"], reference.get_video_features(frames).pooler_output)
    patches = reference.vision_model(frames.flatten(0, 1)).last_hidden_state[:, 1:]
    prompts = reference.prompts_visual_layernorm(patches) @ reference.prompts_visual_projection
    assert_agree(found["grid"], prompts.view(2, 8, 7, 7, -1).mean(1))
    forwards, backwards = found["pooled"]
    assert (forwards - backwards).norm() > 1e-3 * forwards.norm()
    with pytest.raises(ModelError, match="clips of 8 frames"):
        backbone(clips[:, :4])


def test_whisper_is_transformers(folder):
    from transformers import WhisperFeatureExtractor, WhisperModel

    backbone = pretrained("whisper-tiny", folder)
    seconds = np.arange(30 * 16000) / 16000
    wave = 0.3 * np.sin(2 * np.pi * (200 + 100 * seconds) * seconds) + np.random.default_rng(0).normal(
        0, 0.01, len(seconds)
    )
    theirs = WhisperFeatureExtractor()(wave, sampling_rate=16000, return_tensors="pt").input_features
    ours = torch.from_numpy(spectrogram(wave, 80).copy())[None, None, :, :, None]
    expected = WhisperModel.from_pretrained("openai/whisper-tiny").encoder(theirs).last_hidden_state.mean(1)
    assert_agree(backbone(ours)["pooled"], expected, tolerance=0.005)  # a spectrogram is rounded to bytes
