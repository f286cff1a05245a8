import pytest
import torch

from models.backbones.calibration import generated_samples
from models.backbones.network import load_backbone
from models.backbones.token_merging import assign_tokens, merge, unmerge
from models.backbones.weights import fetch_backbone
from tests.tiny_vlm import SIDE


def random_patches(side):
    return torch.randn(2, side * side, 32, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("side", "share", "tokens"), [(4, 0.01, 16), (4, 0.5, 8), (4, 0.75, 4), (5, 0.4, 15), (5, 0.75, 9)]
)
def test_each_patch_has_one_token_and_each_token_a_patch(side, share, tokens):
    assignment = assign_tokens(random_patches(side), side, share)
    assert assignment.shape == (2, side * side, tokens)
    assert (assignment.sum(2) == 1).all() and (assignment.sum(1) >= 1).all()


def test_copies_are_merged_first_and_so_nothing_is_lost():
    patches = random_patches(4)
    patches[0, [1, 7, 15, 12]] = patches[0, [0, 0, 2, 10]]
    patches[1, [3, 4, 5, 6]] = patches[1, 8].clone()
    assignment = assign_tokens(patches, 4, 0.25)
    torch.testing.assert_close(unmerge(merge(patches, assignment), assignment), patches)


def test_the_later_blocks_see_fewer_tokens_and_the_grid_keeps_its_size(tiny_vlm, tmp_path):
    fetch_backbone("smolvlm", str(tiny_vlm), tmp_path)
    samples, lengths = generated_samples(2, (1, SIDE, SIDE, 3)), []

    def grid(merging):
        backbone = load_backbone(tmp_path, merging)
        last = backbone.network.body.blocks[-1]
        last.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
        return backbone(samples)["grid"]

    whole = grid(0)
    torch.testing.assert_close(grid(0.01), whole, atol=1e-4, rtol=1e-4)  # This rounds to no patch.
    assert grid(0.5).shape == whole.shape
    assert lengths == [16, 16, 8]
