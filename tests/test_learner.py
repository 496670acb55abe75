"""The one Learner: right steps, safe weights, and a resume that changes nothing."""

import math
import shutil
from copy import deepcopy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from torch import nn
from torch.testing import assert_close

import tsfast
from tsfast.models import MLP, seeded
from tsfast.training import (
    FreshBatches,
    History,
    Learner,
    Loaders,
    RNNLearner,
    Soap,
    TrainingDiverged,
    fun_rmse,
    mae,
    mse,
    warmup_cos,
    zero_loss,
)
from tsfast.training.distributed import own_device, shared_seed
from tsfast.training.losses import masked


def draw(generator):
    x = torch.randn(16, 5, 2, generator=generator)
    return x, x @ torch.tensor([[2.0], [-1.0]]) + 0.5


def batches(n, seed=0):
    return list(FreshBatches(draw, n, seed))


def make(model=None, dls=None, **options):
    dls = dls or Loaders(FreshBatches(draw, 6), batches(2))
    options = {"loss_func": mse, "seed": 0, "show_bar": False} | options
    return Learner(model or MLP(2, 1, 8, 1, seed=0), dls, **options)


def assert_same_weights(a, b):
    assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


def test_steps_equal_a_plain_loop_with_clipping_decay_and_schedule():
    data, schedule = batches(4), warmup_cos(0.25)
    learn = make(dls=Loaders(data), grad_clip=0.5, weight_decay=0.1, n_skip=2)
    plain = deepcopy(learn.model)
    learn.fit(2, 0.05, schedule=schedule)

    optimizer = torch.optim.AdamW(plain.parameters(), weight_decay=0.1)
    for step, (x, y) in enumerate(2 * data):
        optimizer.param_groups[0]["lr"] = 0.05 * schedule(step / 8)
        optimizer.zero_grad()
        nn.functional.mse_loss(plain(x)[:, 2:], y[:, 2:]).backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        optimizer.step()
    assert_close(learn.model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("steps", [1, 6, 17])
def test_steps_are_counted_exactly_and_the_schedule_runs_over_them(steps):
    learn, shares = make(), []
    learn.aux_losses = [lambda p, t, x: shares.append(learn.progress) or 0 * p.sum()]
    learn.dls.valid = None
    learn.fit(steps=steps)
    assert shares == [k / steps for k in range(steps)]
    assert len(learn.history) == math.ceil(steps / 6)
    assert all(state["step"] == steps for state in learn.optimizers[0].state.values())


def lags(units, offset=0.0, **options):
    """A learner of two lags, whose outputs come in the given units."""
    u = np.random.default_rng(0).normal(size=900)
    y = np.stack([lfilter([0, 0.2], [1, -0.8], u), lfilter([0.5], [1, 0.5], u)], 1)
    record = tsfast.Record({"u": u}, y * units + offset, 1.0, y_names=["a", "b"])
    splits = {"train": record[:700], "valid": record[700:]}
    dls = tsfast.create_dls(["u"], ["a", "b"], splits, 40, bs=8, n_batches_train=20, seed=0)
    return RNNLearner(dls, hidden_size=8, n_skip=15, seed=0, show_bar=False, **options)


def nrmse_after_training(learn):
    learn.fit_flat_cos(5, 0.03)
    pred, target = (side[:, 15:].flatten(0, 1).double() for side in learn.get_preds())
    return (pred - target).square().mean(0).sqrt() / target.std(0)


def cubed(pred, target):
    return (pred - target).abs().pow(3).mean()


def smallness(pred, target, u):
    return 0.05 * (pred / target.std((0, 1))).square().mean()


smallness.unit_free = True


@pytest.mark.parametrize(
    "units, options",
    [
        ([1e-9, 1e-9], {"loss_func": mse}),
        ([1e6, 1e-9], {"loss_func": mae}),
        ([1e-3, 1e6], {"loss_func": nn.MSELoss(), "aux_losses": [smallness]}),
        ([1e-9, 1e-9], {"loss_func": cubed, "aux_losses": [smallness]}),
        ([1e-12, 1e-12], {"loss_func": mse, "opt_func": Soap}),
        ([1e6, 1e6], {"loss_func": mse, "opt_func": torch.optim.SGD, "grad_clip": 0.5}),
    ],
)
def test_training_does_not_depend_on_units(units, options):
    plain = nrmse_after_training(lags([1, 1], **options))
    assert_close(nrmse_after_training(lags(units, **options)), plain, rtol=0.2, atol=0)
    assert plain.max() < (1.0 if "grad_clip" in options else 0.3)


def test_an_offset_beyond_float32_costs_no_accuracy():
    near, far = (nrmse_after_training(lags([1, 1], at, loss_func=mse)) for at in (0, 5.4e6))
    assert_close(far, near, rtol=0.05, atol=0)


def test_losses_are_reported_in_physical_units_and_the_balanced_one_picks_the_epoch():
    learn = lags([1e3, 1e-3])
    learn.fit(4, 0.1)
    pred, target = (side[:, 15:] for side in learn.get_preds())
    error, std = (pred - target).abs(), learn.model.y_scaler.std
    best = min(learn.history, key=lambda row: row["valid/minimised"])
    assert learn.validate()[0] == best["valid"] == pytest.approx(error.mean().item())
    balanced = float((error / std).mean() * std.mean())
    assert best["valid/minimised"] == pytest.approx(balanced, rel=1e-4)


@pytest.mark.parametrize("opt_func", [None, Soap])
def test_any_model_learns_from_a_tiny_loss(opt_func):
    learn = make(loss_func=lambda pred, target: 1e-24 * mse(pred, target), opt_func=opt_func)
    start = learn.validate()[0]
    learn.fit(10, 0.05)
    assert learn.validate()[0] < start / 10


@pytest.mark.parametrize(
    "given, model_on, n_gpus, expected",
    [
        (None, "cpu", 4, "cpu"),
        ("cuda", "cpu", 4, "cuda:3"),
        (None, "cuda:0", 4, "cuda:3"),
        (None, "cuda:2", 4, "cuda:2"),
        ("cuda:0", "cpu", 4, "cuda:0"),
        ("cuda", "cpu", 1, "cuda:0"),
    ],
)
def test_each_rank_takes_its_own_gpu(monkeypatch, given, model_on, n_gpus, expected):
    current = []
    for name, value in {"RANK": "7", "LOCAL_RANK": "3", "WORLD_SIZE": "8"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: current.append(str(device)))
    assert str(own_device(given, model_on)) == expected
    assert current == [expected] * (expected != "cpu")


def test_float64_reaches_the_least_squares_solution_to_rounding():
    x = draw(torch.Generator().manual_seed(0))[0].double()
    data = [{"x": x.numpy(), "y": (x @ x.new_tensor([[2.0], [-1.0]]) + 0.5,)}]

    class Named(Learner):
        def losses(self, batch):
            return {"fit": mse(self.model(batch["x"]), batch["y"][0])}

    model = MLP(2, 1, hidden_layer=0, seed=0).double()
    Named(model, Loaders(50 * data, data), opt_func=torch.optim.SGD, show_bar=False).fit(2, 0.3)
    assert_close(model[0].weight, x.new_tensor([[2.0, -1.0]]), rtol=0, atol=1e-12)


def test_several_optimisers_keep_their_own_rates():
    def two(params, lr):
        return [torch.optim.SGD(params[:2], lr), torch.optim.Adam(params[2:], lr / 10)]

    learn = make(opt_func=two)
    learn.fit(1, 0.02, schedule=lambda done: 0.5)
    assert [optimizer.param_groups[0]["lr"] for optimizer in learn.optimizers] == [0.01, 0.001]


def test_validation_has_every_term_and_metrics_see_the_whole_set():
    (x, y), (x2, y2) = batches(2)
    dls = Loaders(batches(1), [(x, y), (x2[:3], 5 * y2[:3])])
    learn = make(dls=dls, metrics=[fun_rmse], aux_losses=[lambda p, t, x: p.new_tensor(2.0)] * 2)
    error = (learn.model(torch.cat([x, x2[:3]])) - torch.cat([y, 5 * y2[:3]])).square().mean()
    loss, scores = learn.validate()
    assert loss == pytest.approx(error.item() + 4)
    assert scores == {"fun_rmse": pytest.approx(error.sqrt().item())}


@pytest.mark.parametrize("loss", [mse, nn.MSELoss(), lambda p, t: ((p - t) ** 2).mean()])
@pytest.mark.parametrize("missing", [(0, 1), (slice(None), 2, 0), (...,)])
def test_missing_targets_add_no_loss_and_no_gradient(loss, missing):
    pred, target = batches(1)[0][0].requires_grad_(), batches(1, seed=1)[0][0]
    target[missing] = torch.nan
    value = masked(loss, pred, target)
    assert_close(value, (pred - target).square().nanmean().nan_to_num())
    gradient = torch.autograd.grad(value, pred)[0]
    assert torch.equal(gradient == 0, target.isnan())


def test_a_bad_batch_leaves_no_trace():
    good = batches(4)
    bad = (torch.full_like(good[0][0], torch.nan), good[0][1])
    with seeded(0):
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(5), nn.Linear(4, 1))
    clean = make(deepcopy(model), Loaders(good))
    dirty = make(model, Loaders([*good[:2], bad, *good[2:]]))
    clean.fit(2), dirty.fit(2)
    assert_same_weights(clean.model, dirty.model)
    assert dirty.history.column("skipped") == [1, 1]


def test_a_finite_loss_with_an_undefined_gradient_is_named():
    learn = make(loss_func=lambda pred, target: (0 * pred).sum().sqrt())
    start = deepcopy(learn.model)
    with pytest.raises(TrainingDiverged, match="'gradient' was not finite"):
        learn.fit(1)
    assert_same_weights(learn.model, start)


def test_a_blow_up_restores_the_best_weights():
    learn = make(opt_func=torch.optim.SGD)
    with pytest.raises(TrainingDiverged, match="epoch 2 are restored"):
        learn.fit(8, 0.02, schedule=lambda done: 1 if done < 0.25 else 1e9)
    assert learn.validate()[0] == learn.history[1]["valid"]


def test_a_validation_loss_that_is_never_finite_is_an_error():
    x, y = batches(1)[0]
    with pytest.raises(TrainingDiverged, match="validation loss was never finite"):
        make(dls=Loaders(batches(2), [(x * math.nan, y)])).fit(2)


@pytest.mark.parametrize("restore_best", [True, False])
def test_early_stopping(restore_best):
    learn = make(dls=Loaders(batches(6), [(x, 0.3 * y) for x, y in batches(2)]))
    learn.fit(50, 0.01, patience=3, restore_best=restore_best)
    valid = learn.history.column("valid")
    assert len(valid) == valid.index(min(valid)) + 4
    assert learn.validate()[0] == (min(valid) if restore_best else valid[-1])


def test_a_flat_validation_loss_keeps_the_training():
    def pull(pred, target, x):
        return pred.square().mean() * learn.model.training

    learn = make(loss_func=zero_loss, aux_losses=[pull])
    before = learn.get_preds()[0].abs().mean()
    learn.fit(5, 0.01)
    assert learn.get_preds()[0].abs().mean() < before / 2


class Stop(Exception):
    pass


class Counting(Learner):
    """Keeps state of its own, and can be made to fail in the middle of an epoch."""

    fail_at = None

    def train_step(self, batch):
        self.state["steps"] = self.state.get("steps", torch.tensor(0)) + 1
        if self.state["steps"] == self.fail_at:
            raise Stop
        return super().train_step(batch)


def counting(opt_func, seed):
    with seeded(seed):
        model = nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.2), nn.Linear(8, 1))
    dls = Loaders(FreshBatches(draw, 6), FreshBatches(draw, 2))
    return Counting(model, dls, mse, [fun_rmse], opt_func=opt_func, seed=seed, show_bar=False)


@pytest.mark.parametrize("opt_func", [None, Soap])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, opt_func):
    path, before = tmp_path / "fit.safetensors", torch.get_rng_state()
    unbroken, broken, resumed = (counting(opt_func, seed) for seed in (0, 0, 1))
    unbroken.fit_flat_cos(5, 0.02, pct_start=0.2)
    broken.fail_at = 16
    with pytest.raises(Stop):
        broken.fit_flat_cos(5, 0.02, pct_start=0.2, checkpoint=path)
    resumed.fit_flat_cos(5, 0.02, pct_start=0.2, checkpoint=path)
    assert_same_weights(resumed.model, unbroken.model)
    assert resumed.history == unbroken.history and resumed.state == {"steps": 30}
    assert torch.equal(torch.get_rng_state(), before)


def test_a_checkpoint_of_format_version_1_still_resumes(tmp_path):
    kept = Path(__file__).parents[1] / "test_data/saved/v1/checkpoint.safetensors"
    learn = counting(None, seed=1)
    learn.fit(3, 0.02, checkpoint=shutil.copy(kept, tmp_path))
    first, _, last = learn.history.column("valid")
    assert first == pytest.approx(3.263436) and last < first and learn.state == {"steps": 18}
    learn.dls.valid = FreshBatches(doubled, 2)
    with pytest.raises(ValueError, match="validation data"):
        learn.fit(3, 0.02, checkpoint=shutil.copy(kept, tmp_path))


def doubled(generator):
    x, y = draw(generator)
    return x, 2 * y


def one_value_edited():
    edited = batches(6)
    edited[4][1][3, 2] += 0.5
    return edited


@pytest.mark.parametrize(
    "old, new, cause",
    [
        (Loaders(batches(6)), Loaders(one_value_edited()), "training data"),
        (Loaders(FreshBatches(draw, 6)), Loaders(FreshBatches(doubled, 6)), "training data"),
        (Loaders(batches(6), batches(2)), Loaders(batches(6), batches(2, 1)), "validation data"),
    ],
)
def test_other_data_are_refused_and_leave_the_learner_as_it_was(tmp_path, old, new, cause):
    path, learn = tmp_path / "fit.safetensors", make(dls=new, seed=5)
    make(dls=old).fit(2, checkpoint=path)
    with pytest.raises(ValueError, match=f"its fit differs in its {cause}"):
        learn.fit(2, checkpoint=path)
    assert_same_weights(learn.model, make().model)
    assert (learn.seed, learn.history, learn.loss_scale) == (5, [], None)


def shuffled_with_dropout():
    data = torch.utils.data.TensorDataset(*batches(1)[0])
    model = nn.Sequential(nn.Dropout(0.5), MLP(2, 1, seed=0))
    return make(model, Loaders(torch.utils.data.DataLoader(data, 4, shuffle=True)), seed=None)


def with_a_generator_of_its_own(stream):
    loader = FreshBatches(lambda _: draw(stream), 3)
    return make(dls=Loaders(loader, loader))


@pytest.mark.parametrize(
    "build",
    [
        lambda k: shuffled_with_dropout(),
        lambda k: with_a_generator_of_its_own(torch.Generator().manual_seed(k)),
        lambda k: lags([1e-9 * (1 + k * 1e-7), 1e3]),
    ],
    ids=["unseeded", "never the same", "another computer's rounding"],
)
def test_the_same_call_resumes(tmp_path, build):
    first, second = build(0), build(1)
    for learn in (first, second):
        learn.fit(2, checkpoint=tmp_path / "fit.safetensors")
    assert second.history == first.history and second.loss_scale == first.loss_scale
    assert shared_seed(None, checkpoint=tmp_path / "fit.safetensors") == first.seed


def test_another_file_is_neither_resumed_nor_overwritten(tmp_path):
    path = tmp_path / "fit.safetensors"
    make().fit(1, checkpoint=path)
    whole = path.read_bytes()
    for learn, n_epoch, cause in [
        (make(), 2, "n_epoch"),
        (make(MLP(2, 1, 4, 1)), 1, "model"),
        (make(loss_func=fun_rmse), 1, "losses"),
    ]:
        with pytest.raises(ValueError, match=f"fit.safetensors: its fit differs in {cause}"):
            learn.fit(n_epoch, checkpoint=path)
    assert path.read_bytes() == whole
    tsfast.save(tsfast.systems.pendulum(), path)
    with pytest.raises(ValueError, match="holds a system, not a checkpoint"):
        make().fit(1, checkpoint=path)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: make().fit(0), "n_epoch"),
        (lambda: make().fit(steps=2.5), "steps must be"),
        (lambda: make().fit(1, steps=6), "either n_epoch or steps"),
        (lambda: make().fit(1, math.nan), "lr must be"),
        (lambda: make().fit(1, patience=0), "patience"),
        (lambda: make().fit_flat_cos(1, pct_start=75), "pct_start"),
        (lambda: make(n_skip=5).fit(1), "n_skip=5 leaves none"),
        (lambda: make(grad_clip=-1), "grad_clip"),
        (lambda: make(MLP(2, 3)).fit(1), "prediction has shape"),
        (lambda: make(dls=Loaders([])).fit(1), "no training batches"),
        (lambda: make(dls=Loaders(batches(1))).validate(), "no validation batches"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_fit_outside_a_terminal_prints_one_line(capsys):
    make(show_bar=True).fit(3)
    out = capsys.readouterr().out
    assert out.startswith("Trained 3 of 3 epochs; kept epoch 3") and out.count("\n") == 1


def test_names_stay_text_in_a_plot():
    name = r"_cost in $\bad$"
    ax = History([{"epoch": 1, name: 1.0}]).plot(name)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().texts] == [name]
    plt.close(ax.figure)
