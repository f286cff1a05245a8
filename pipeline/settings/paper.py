"""The `paper` preset. docs/reproduce.md says which values are the papers' and which fill their gaps."""

Values = dict[str, object]

COMMON: Values = {
    "cache_gb": 16,
    "min_count": 3,
    "standardise": False,
    "feature_dropout": 0,
    "weight_decay": 0,
    "halve_every": 0,
    "min_steps": 0,
    "mixed_precision": False,
    "width": 512,
    "embedding": 512,
    "attention_width": 512,
    "batch_size": 64,
    "captions_per_video": 1,
    "learning_rate": 1e-4,
}

SHOW_ATTEND_TELL: Values = {
    "backbone": "vgg19",
    "layer": "conv5",
    "project": False,
    "width": 1800,
    "learning_rate": 2e-4,
    "epochs": 100,
    "patience": 10,
    "clip_norm": 0,
    "length_penalty": 0,
}
# All but the width are ours, so that it ends on a CPU. The paper's RMSProp learns more slowly.
ON_FLICKR8K: Values = {
    "width": 1000,
    "standardise": True,
    "learning_rate": 1e-3,
    "halve_every": 3,
    "averaging": 1,
    "mixed_precision": True,
}

BY_CAPTIONER: dict[str, Values] = {
    "cam-rnn": {
        "backbone": "googlenet",
        "frames": 30,
        "motion_backbone": "c3d",
        "clips": 30,
        "grid": 0,
        "learning_rate": 2e-4,
        "epochs": 100,
        "patience": 10,
    },
    "marn": {
        "backbone": "resnet101",
        "frames": 28,
        "motion_backbone": "resnext101-3d",
        "clips": 28,
        "epochs": 500,
        "halve_every": 50,
        "patience": 50,
        "memory_width": 512,
        "memory_epochs": 100,
        "memory_rate": 1e-4,
        "mix_by": "cider",
    },
    "saat": {
        "backbone": "inception-resnet-v2",
        "frames": 28,
        "motion_backbone": "c3d",
        "motion_layer": "fc6",
        "clips": 28,
        "detector": "faster-rcnn",
        "attention_width": 100,
        "consensus": True,
        "triple_weight": 2,
        "captions_per_video": 20,
        "clip_norm": 0.25,
        "epochs": 200,
        "patience": 50,
        "self_critical_epochs": 100,
        "self_critical_rate": 1e-4,
    },
    "picknet": {
        "backbone": "resnet152",
        "width": 1024,
        "batch_size": 256,
        "learning_rate": 3e-4,
        "epochs": 50,
        "patience": 50,
        "picker_width": 1024,
        "picker_epochs": 50,
        "adaptation_epochs": 50,
        "adaptation_rate": 1e-4,
        "accumulate": False,
        "picker_prior": False,
        "graded_penalty": False,
        "draws": 1,
        "even_picks": False,
    },
    "sat-soft": SHOW_ATTEND_TELL,
    "sat-hard": {**SHOW_ATTEND_TELL, "reinforce": 0.1, "entropy": 0.002, "caption_baseline": False},
}

BY_FORMAT: dict[str, Values] = {
    "msvd": {
        "saat.backbone": "resnet101",
        "saat.motion_backbone": "resnext101-3d",
        "saat.motion_layer": "pooled",
        "saat.captions_per_video": 17,
        "saat.self_critical_epochs": 0,
        "picknet.batch_size": 128,
    },
    "msr-vtt": {"picknet.category": True},
    "charades": {"cam-rnn.motion_backbone": "none"},
    "mpii-md": {"cam-rnn.motion_backbone": "none"},
    "flickr8k": {
        **{f"sat-soft.{key}": value for key, value in {**ON_FLICKR8K, "epochs": 5}.items()},
        **{f"sat-hard.{key}": value for key, value in {**ON_FLICKR8K, "epochs": 7}.items()},
    },
}


def paper_preset(data_format: str) -> Values:
    papers = {f"{name}.{key}": value for name, paper in BY_CAPTIONER.items() for key, value in paper.items()}
    return {**COMMON, **papers, **BY_FORMAT.get(data_format, {})}
