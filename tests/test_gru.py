"""The compiled GRU against torch's own."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from tsfast.models import GRU, seeded
from tsfast.models.gru import LSTM


def twins(*sizes, **options):
    with seeded(0):
        fast, plain = GRU(*sizes, **options), nn.GRU(*sizes, batch_first=True, **options)
    plain.load_state_dict(fast.state_dict())
    return fast, plain


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape) + sum(shape)))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(*[st.integers(1, n) for n in (4, 19, 3, 18, 12)], st.sampled_from([1.0, 30.0]))
def test_outputs_and_gradients_agree(n_in, n_hidden, n_layers, n_batch, n_time, scale):
    x = (scale * normal(n_time, n_batch, n_in)).transpose(0, 1).requires_grad_()
    h0 = normal(n_layers, n_batch, n_hidden).requires_grad_()
    results = []
    for net in twins(n_in, n_hidden, n_layers):
        out, last = net(x, h0)
        loss = (out * normal(*out.shape)).mean() + last.sin().mean()
        results.append([out, last, *torch.autograd.grad(loss, [x, h0, *net.parameters()])])
        with torch.no_grad():
            assert torch.equal(net(x, h0)[0], out)
    assert_close(*results, rtol=1e-3, atol=2e-5)


def test_second_derivatives_and_transforms():
    x, results = normal(2, 6, 3).requires_grad_(), []
    for net in twins(3, 5, 2):
        (slope,) = torch.autograd.grad(net(x)[0].square().sum(), x, create_graph=True)
        curvature = torch.autograd.grad(slope.square().sum(), list(net.parameters()))
        results.append([*curvature, torch.func.grad(lambda x, net=net: net(x)[0].sum())(x)])
    assert_close(*results, rtol=1e-4, atol=1e-5)


def test_dropout_acts_between_layers_and_only_in_training():
    (fast, plain), x = twins(3, 8, 2, dropout=0.5), normal(4, 10, 3)
    with seeded(0):
        (first, last), (second, _) = fast(x), fast(x)
    assert not torch.equal(first, second) and (first != 0).all()
    assert_close(last[0], plain.eval()(x)[1][0])
    assert_close(fast.eval()(x), plain(x))


@pytest.mark.parametrize("ours, theirs", [(GRU, nn.GRU), (LSTM, nn.LSTM)])
def test_evaluation_mode_asks_torch_for_a_backward_pass(monkeypatch, ours, theirs):
    """cuDNN has one only in training mode, which must then come without dropout."""
    net, x = ours(3, 8, 2, dropout=0.5).double().eval(), normal(4, 10, 3).double()
    expected, forward, modes = theirs.forward(net, x)[0], theirs.forward, []
    monkeypatch.setattr(theirs, "forward", lambda n, *a: modes.append(n.training) or forward(n, *a))
    assert_close(net(x)[0], expected)
    assert modes == [True] and not net.training and net.dropout == 0.5


def test_nan_reaches_later_steps_of_its_own_sample_only():
    x = normal(3, 10, 2)
    x[1, 4, 0] = torch.nan
    fast, plain = twins(2, 6)
    assert_close(fast(x), plain(x), equal_nan=True)


@pytest.mark.parametrize("options", [{"bias": False}, {"bidirectional": True}])
def test_what_the_kernels_do_not_serve_goes_to_torch(options):
    (fast, plain), x = twins(2, 4, **options), normal(3, 8, 2)
    assert_close(fast(x), plain(x), rtol=0, atol=0)
    assert_close(fast.double()(x[0].double()), plain.double()(x[0].double()), rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda():
    (fast, plain), x = twins(2, 4), normal(3, 8, 2)
    assert_close(fast.cuda()(x.cuda())[0].cpu(), plain(x)[0], rtol=1e-3, atol=1e-3)
