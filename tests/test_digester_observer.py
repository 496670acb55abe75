"""The options of the digester observer's training, adaptation and online use."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import tsfast
from tsfast.observer import (
    Adm1Observer,
    InputSpec,
    MeasurementDataset,
    PinnData,
    PinnSmoother,
    SlidingWindowObserver,
    TorchObservationModel,
    finetune_observer,
    gas_equilibrium_torch,
    generate_observer_dataset,
    observer_predict,
    pretrain_observer,
    pretrain_observer_selfsup,
    pretrain_observer_sim2real,
    stack_estimates,
)
from tsfast.systems import adm1

FEEDS = [InputSpec("maize", 0, 4.7), InputSpec("manure", 1, 4.0)]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def data():
    return generate_observer_dataset(12, FEEDS, duration_days=2)


@pytest.fixture(scope="module")
def sensors(data):
    return TorchObservationModel(data.channel_names, [10, 5, 0.02], data.params, False, True)


def blank(data, **options):
    return Adm1Observer(data.params, data.x_ref, 5, **{"hidden": 8, "seed": 0, **options})


@pytest.fixture(scope="module")
def _trained(data):
    observer = blank(data, dropout=0.1, stride=2)
    pretrain_observer(observer, data, epochs=40, lr=1e-2)
    return observer


@pytest.fixture
def trained(_trained):
    return deepcopy(_trained)


def stream(data, k=0):
    return data.measurements[k], (data.features[k] * data.feat_std + data.feat_mean)[:, 3:]


def same_weights(a, b):
    return all(map(torch.equal, a.parameters(), b.parameters()))


def test_the_headspace_is_settled(data):
    features = torch.tensor(data.features[:1])
    x = blank(data, dtype=torch.float64)(features)
    torch.testing.assert_close(
        x[..., 37:], gas_equilibrium_torch(x, data.params), rtol=1e-3, atol=0
    )
    assert not torch.equal(blank(data, dtype=torch.float64, gas_n_iter=1)(features), x)
    with pytest.raises(ValueError, match=r"x_ref .*\(41,\)"):
        Adm1Observer.from_adm1(adm1(), data.x_ref[:37], 5)


def test_a_dataset_on_the_users_own_plant():
    plants = {"small": adm1(V_liq=600), "hot": adm1(temperature=320)}
    options = {"plant_builder": lambda: plants, "digester_id": "hot", "sensors": ["VFA", "ts"]}
    own = generate_observer_dataset(
        2, FEEDS, dt_hours=6, init_sigma=0, feed_range=(1, 1), **options
    )
    assert own.features.shape == (2, 17, 4) and abs(own.features).max() < 5
    assert own.params.system.params == plants["hot"].params
    np.testing.assert_allclose(own.states[0, 0], own.x_ref, rtol=1e-6)


def test_the_scaled_mse_is_the_stated_one(data):
    observer = blank(data)
    result = pretrain_observer(
        observer, data, epochs=5, loss="scaled_mse", burnin=10, val_frac=0.25
    )
    assert len(result.val_idx) == 3 and not set(result.val_idx) & set(result.train_idx)
    scale = np.sqrt((data.states[result.train_idx] ** 2).mean((0, 1))) + 1e-8
    error = observer_predict(observer, data.features[result.val_idx]) - data.states[result.val_idx]
    assert result.best_val == pytest.approx(np.mean((error[:, 10:] / scale) ** 2), rel=1e-3)
    assert result.history["val"][result.best_epoch] == result.best_val


@pytest.mark.parametrize(
    "option",
    [{"noise_std": [50, 25, 0.1]}, {"weight_decay": 1.0}, {"batch_size": 4}, {"gaps": False}],
)
def test_each_training_option_has_an_effect(data, option):
    a, b, c = (blank(data) for _ in range(3))
    for observer, options in ((a, {}), (b, {}), (c, option)):
        pretrain_observer(observer, data, epochs=2, restore_best=False, **options)
    assert same_weights(a, b) and not same_weights(a, c)


def test_patience_stops_early_and_the_best_weights_return(data, trained):
    start = deepcopy(trained)
    result = pretrain_observer(trained, data, epochs=50, lr=1.0, patience=2)
    assert result.stopped_early and len(result.history["val"]) == 2 and same_weights(trained, start)


def test_a_validation_set_is_read_with_the_training_statistics(data):
    rescaled = replace(data, features=data.features / 2, feat_std=data.feat_std * 2)
    a, b = (pretrain_observer(blank(data), data, val_dataset=v, epochs=1) for v in (data, rescaled))
    assert len(a.train_idx) == 12 and a.best_val == pytest.approx(b.best_val)


@pytest.mark.parametrize("options", [{}, {"lambda_phys": 0}, {"lambda_meas": 0, "res_clip": 1}])
def test_training_without_states_from_random_weights(data, sensors, options):
    logs = MeasurementDataset.from_observer_dataset(data)
    result = pretrain_observer_selfsup(blank(data), logs, sensors, epochs=4, lr=1e-3, **options)
    assert np.isfinite(result.history["train"]).all()
    assert result.history["val"][-1] < result.history["val"][0]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_sim2real_in_float64_with_a_log_of_its_own_statistics(data, sensors, device):
    y, feed = stream(data)
    known = {"params": data.params, "x_ref": data.x_ref, "channel_names": data.channel_names}
    log = MeasurementDataset.from_real(y * [1.1, 1, 1], feed, dt_hours=1, **known)
    observer = blank(data, dtype=torch.float64).to(device)
    first, second = pretrain_observer_sim2real(
        observer, data, log, sensors, sup_epochs=10, selfsup_epochs=5, sup_kwargs={"lr": 1e-2}
    )
    assert len(first.history["val"]) == 10 and min(second.history["val"]) < second.history["val"][0]


def test_finetuning_masks_missing_readings_and_the_anchor_holds_it_back(data, sensors, trained):
    y, features = data.measurements[0] * 1.0, data.features[0].copy()
    y[::3, 0], y[:, 2], features[::3, 0], features[:, 2] = np.nan, np.nan, np.nan, np.nan
    start, moved = observer_predict(trained, features), []
    for anchor in (0.0, 1e6):
        observer, options = deepcopy(trained), {"all_weights": True, "lambda_anchor": anchor}
        history = finetune_observer(observer, features, sensors, y, 1 / 24, epochs=8, **options)
        assert np.isfinite(list(history.values())).all() and len(history["phys"]) == 8
        moved.append(abs(observer_predict(observer, features) / start - 1).mean())
    assert moved[1] < moved[0] / 2


def test_the_window_forgets_nothing_and_has_no_band_without_dropout_samples(data, sensors, trained):
    online = SlidingWindowObserver(trained, sensors, data.feat_mean, data.feat_std, window_hours=6)
    estimates = online.run(*stream(data))
    states, stds = stack_estimates(estimates)
    np.testing.assert_allclose(states, observer_predict(trained, data.features[0]), rtol=1e-3)
    assert not stds.any() and estimates[24].t == 1 and len(online._rows) <= 7


@pytest.mark.parametrize("feed", [{}, {"feed_aware": False}, {"nominal_feed_sum": 8.7}])
def test_a_finetuning_observer_resumes_exactly(data, sensors, trained, tmp_path, feed):
    online = SlidingWindowObserver(
        trained,
        sensors,
        data.feat_mean,
        data.feat_std,
        window_hours=12,
        finetune_every=5,
        finetune_epochs=2,
        finetune_kwargs={"force": True, "params": data.params},
        mc_samples=8,
        seed=0,
        **feed,
    )
    y, u = stream(data)
    y = np.where(np.arange(len(y))[:, None] == 8, np.nan, y)
    first = online.run(y[:13], u[:13])
    assert [k for k, e in enumerate(first) if e.finetuned] == [9] and first[-1].std[6] > 0
    tsfast.save(online, tmp_path / "online.safetensors")
    resumed = tsfast.load(tmp_path / "online.safetensors")
    a, b = (stack_estimates(o.run(y[13:21], u[13:21])) for o in (online, resumed))
    np.testing.assert_array_equal(a, b)


def test_an_adm1_observer_is_saved_with_its_feed(data, trained, tmp_path):
    tsfast.save(trained, tmp_path / "network.safetensors")
    loaded, features = tsfast.load(tmp_path / "network.safetensors"), torch.tensor(data.features)
    assert loaded.params.q_ad == data.params.q_ad
    assert torch.equal(loaded(features), trained(features))


def test_a_split_is_stratified_and_comes_back_from_its_file(tmp_path):
    small = {"per_group_train": 1, "per_group_val": 1, "per_group_test": 1}
    options = {"burnin_days": 2, "feature_spec": ["pH", "Q_gas"]}
    data = PinnData.build(seed=5, val_frac=0.5, **small, **options)
    assert len(set(data.series("train").modes)) == 4
    assert not set(data.members["train"]) & set(data.members["val"])
    data.save_split(tmp_path / "split.json")
    again = PinnData.build(split_file=tmp_path / "split.json", **options)
    np.testing.assert_array_equal(again.features("train"), data.features("train"))
    assert data.observer_dataset(window=100, n_random=3).features.shape == (12, 100, 7)
    assert data.measurement_dataset("train", window=1000, stride=300).n_sequences == 8

    one = data.smoother_inputs("train", days=1)[0]
    smoother = PinnSmoother(one.params, data.obs_model(), one.x_prior, one.x_scale)
    loss = smoother.fit(one.obs_times, one.obs_values, 0, 1, 10, epochs=10, u=one.u)["loss"]
    assert loss[-1] < loss[0]
