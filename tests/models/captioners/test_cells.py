import pytest
import torch
from torch import nn

from models.captioners.cells import GruCell, LstmCell, gathering_gradients


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("ours", "theirs"), [(LstmCell, nn.LSTMCell), (GruCell, nn.GRUCell)])
def test_states_and_gradients_are_torchs_as_the_batch_shrinks(ours, theirs, bias):
    results = []
    for kind in (ours, theirs):
        torch.manual_seed(0)
        cell, words = kind(3, 4, bias).double(), torch.randn(4, 5, 3, dtype=torch.double, requires_grad=True)
        for _ in range(2):  # gradients add up over batches
            state, total = torch.zeros(2, 5, 4, dtype=torch.double), 0
            with gathering_gradients():
                for word, rows in zip(words, (5, 4, 2, 2), strict=True):
                    held = tuple(part[:rows] for part in state)
                    state = (
                        cell(word[:rows], held) if theirs is nn.LSTMCell else (cell(word[:rows], held[0]),)
                    )
                    total = total + state[0].sin().sum()
                cell(words[0])  # a use that no loss depends on
            total.backward()
        results.append([total, words.grad, *(weight.grad for weight in cell.parameters())])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("kind", [LstmCell, GruCell])
def test_gradients_in_bfloat16_are_near_those_in_float32(kind):
    torch.manual_seed(0)
    cell, words, gradients = kind(8, 16), torch.randn(4, 5, 8), []
    for is_mixed in (False, True):
        state = (torch.zeros(5, 16),) * 2 if kind is LstmCell else torch.zeros(5, 16)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed), gathering_gradients():
            for word in words:
                state = cell(word, state)
        gradients.append(torch.autograd.grad(state[0].sum(), list(cell.parameters())))
    torch.testing.assert_close(*gradients, atol=0.02, rtol=0.02)
    assert not torch.equal(gradients[0][0], gradients[1][0])
