import pytest
import torch

from models.captioners.tanh_scores import CHUNK, Keys, prepare_keys, tanh_scores


def plain_scores(keys, queries, v):
    return (keys + queries[:, None]).tanh() @ v


@pytest.mark.parametrize("chunk", [1, 30, 1000])
@pytest.mark.parametrize("key_rows", [1, 7])
def test_scores_and_gradients_are_the_formulas_as_the_batch_shrinks(monkeypatch, key_rows, chunk):
    monkeypatch.setitem(CHUNK, "cpu", chunk)
    torch.manual_seed(0)
    shapes = ((key_rows, 5, 3), (4, 7, 3), (3,))
    keys, queries, v = inputs = [torch.randn(s, dtype=torch.double, requires_grad=True) for s in shapes]
    prepared, ours, plain = prepare_keys(keys), [], []
    for step, rows in zip(queries, (7, 4, 4, 1), strict=True):
        ours.append(tanh_scores(Keys(*(part[:rows] for part in prepared)), step[:rows], v))
        plain.append(plain_scores(keys[:rows], step[:rows], v))
    torch.testing.assert_close(ours, plain)
    gradients = (torch.autograd.grad(torch.cat(scores).sin().sum(), inputs) for scores in (ours, plain))
    torch.testing.assert_close(*gradients)


def test_huge_keys_and_queries_saturate_and_stay_finite():
    keys = torch.tensor([[[-500.0], [-30], [0], [30], [500]]], requires_grad=True)
    queries, v = torch.tensor([[-31.0], [0], [29]], requires_grad=True), torch.ones(1)
    ours, plain = tanh_scores(prepare_keys(keys), queries, v), plain_scores(keys, queries, v)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(s.sum(), [keys, queries]) for s in (ours, plain)))
