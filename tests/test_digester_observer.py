"""The options of the digester observer's training, adaptation and online use."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import tsfast
from tsfast.observer import (
    Adm1Observer,
    Adm1TorchParams,
    MeasurementDataset,
    PinnSmoother,
    SlidingWindowObserver,
    TorchObservationModel,
    finetune_observer,
    generate_benchmark,
    generate_observer_dataset,
    pretrain_observer,
    pretrain_observer_selfsup,
    pretrain_observer_sim2real,
    quasi_steady_gas,
    stack_estimates,
)
from tsfast.observer.digester.datasets import Features
from tsfast.systems import System, adm1, pendulum

FEEDS = dict(zip(adm1().input_names[:2], [4.7, 4.0], strict=True))
SAVED = Path(__file__).parents[1] / "test_data" / "saved" / "v1"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def data():
    return generate_observer_dataset(12, FEEDS, duration_days=2)


@pytest.fixture(scope="module")
def sensors(data):
    return TorchObservationModel(
        data.layout.sensors, [10, 5, 0.02], data.params, quasi_steady_gas=True
    )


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
    return data.measurements[k], data.feed[k]


def record(data, order=(0, 1), gain=(1.1, 1, 1)):
    "The first sequence from a plant whose gas meter reads high, with every channel named."
    y, u = stream(data)
    feeds = {data.layout.feeds[k]: u[:, k] for k in order}
    return tsfast.Record(feeds, y * gain, 1, y_names=data.layout.sensors, time_unit="h")


def predict(observer, features):
    code = observer.eval().read(torch.tensor(features).reshape(-1, *features.shape[-2:]))
    return observer.decode(code.detach().double().numpy()).reshape(*features.shape[:-1], -1)


def same_weights(a, b):
    return all(map(torch.equal, a.parameters(), b.parameters()))


def test_the_headspace_is_settled(data):
    features = torch.tensor(data.features[:1])
    x = blank(data, dtype=torch.float64)(features)
    settled = quasi_steady_gas(x, data.params.system.params)[0]
    torch.testing.assert_close(x[..., 37:], settled, rtol=1e-3, atol=0)
    assert not torch.equal(blank(data, dtype=torch.float64, gas_n_iter=1)(features), x)
    with pytest.raises(ValueError, match=r"x_ref .*\[41\]"):
        Adm1Observer.from_adm1(adm1(), data.x_ref[:37], 5)


def test_a_dataset_on_the_users_own_plant():
    hot, options = adm1(temperature=320), {"init_sigma": 0, "feed_range": (1, 1), "dt_hours": 6}
    own = generate_observer_dataset(2, FEEDS, system=hot, noise_std={"VFA": 1, "TS": 1}, **options)
    assert own.features.shape == (2, 17, 4) and abs(own.features).max() < 5
    assert own.params.system.params == hot.params
    np.testing.assert_allclose(own.states[0, 0], own.x_ref, rtol=1e-6)


def test_the_scaled_mse_is_the_stated_one(data):
    observer = blank(data)
    result = pretrain_observer(
        observer, data, epochs=5, loss="scaled_mse", burnin=10, val_frac=0.25
    )
    assert len(result.val_idx) == 3 and not set(result.val_idx) & set(result.train_idx)
    scale = np.sqrt((data.states[result.train_idx] ** 2).mean((0, 1))) + 1e-8
    error = predict(observer, data.features[result.val_idx]) - data.states[result.val_idx]
    assert result.best_val == pytest.approx(np.mean((error[:, 10:] / scale) ** 2), rel=1e-3)
    assert result.history["val"][result.best_epoch] == result.best_val


def training_batches(data, **options):
    "The features that the network is given in the training steps of two epochs."
    observer, seen = blank(data), []
    sweep = observer.sweep

    def spy(features, *args, **kwargs):
        if observer.training and torch.is_grad_enabled():
            seen.append(features.numpy().copy())
        return sweep(features, *args, **kwargs)

    observer.sweep = spy
    pretrain_observer(observer, data, val_dataset=data, epochs=2, **options)
    return seen


def test_noise_is_fresh_in_raw_units_and_spares_the_feed(data):
    one = replace(
        data, **{k: getattr(data, k)[[0] * 12] for k in ("measurements", "feed", "states")}
    )
    first, second = training_batches(one, noise_std=[50, 25, 0.1], gaps=False)
    noise = (first - one.features) * data.layout.std
    np.testing.assert_allclose(noise.std((0, 1)), [50, 25, 0.1, 0, 0], rtol=0.1, atol=1e-6)
    assert (first != second)[..., :3].all()


def test_gaps_hit_only_the_sensors_and_batches_have_their_size(data):
    whole, gappy = (training_batches(data, batch_size=4, gaps=gaps) for gaps in (False, True))
    assert [len(batch) for batch in whole] == [4] * 6 and np.isfinite(whole).all()
    assert np.isnan(gappy).any((0, 1, 2)).tolist() == [True, True, True, False, False]


def test_weight_decay_shrinks_the_weights_by_its_share_of_the_rate(data):
    free, decayed = blank(data), blank(data)
    for observer, decay in ((free, 0), (decayed, 100)):
        pretrain_observer(observer, data, epochs=1, lr=1e-3, weight_decay=decay, restore_best=False)
    torch.testing.assert_close(decayed.gru.weight_hh_l0, 0.9 * free.gru.weight_hh_l0)


def test_a_seed_repeats_a_training(data):
    a, b, c = (blank(data) for _ in range(3))
    for observer, seed in ((a, 1), (b, 1), (c, 2)):
        pretrain_observer(observer, data, epochs=2, restore_best=False, seed=seed)
    assert same_weights(a, b) and not same_weights(a, c)


def test_patience_stops_early_and_the_best_weights_return(data, trained):
    start = deepcopy(trained)
    result = pretrain_observer(trained, data, epochs=50, lr=1.0, patience=2)
    assert result.stopped_early and len(result.history["val"]) == 2 and same_weights(trained, start)


def test_a_validation_set_is_read_with_the_training_statistics_and_order(data):
    order = [0, 1, 2, 4, 3]
    sensors, feeds, mean, std = data.layout
    layout = Features(sensors, feeds[::-1], mean[order], 2 * std[order])
    other = replace(data, feed=data.feed[..., ::-1], layout=layout)
    a, b = (pretrain_observer(blank(data), data, val_dataset=v, epochs=1) for v in (data, other))
    assert len(a.train_idx) == 12 and a.best_val == pytest.approx(b.best_val)


@pytest.mark.parametrize("options", [{}, {"lambda_phys": 0}, {"lambda_meas": 0, "res_clip": 1}])
def test_training_without_states_from_random_weights(data, sensors, options):
    result = pretrain_observer_selfsup(blank(data), data, sensors, epochs=4, lr=1e-3, **options)
    assert np.isfinite(result.history["train"]).all()
    assert result.history["val"][-1] < result.history["val"][0]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_sim2real_in_float64_with_a_log_of_its_own_statistics(data, sensors, device):
    y, feed = stream(data)
    known = {"params": data.params, "x_ref": data.x_ref, "channel_names": data.layout.sensors}
    log = MeasurementDataset.from_real(y * [1.1, 1, 1], feed, dt_hours=1, **known)
    observer = blank(data, dtype=torch.float64).to(device)
    first, second = pretrain_observer_sim2real(
        observer, data, log, sensors, sup_epochs=10, selfsup_epochs=5, sup_kwargs={"lr": 1e-2}
    )
    assert len(first.history["val"]) == 10 and min(second.history["val"]) < second.history["val"][0]


def test_finetuning_masks_missing_readings_and_the_anchor_holds_it_back(data, sensors, trained):
    y, features = data.measurements[0] * 1.0, data.features[0].copy()
    y[::3, 0], y[:, 2], features[::3, 0], features[:, 2] = np.nan, np.nan, np.nan, np.nan
    start, moved = predict(trained, features), []
    for anchor in (0.0, 1e6):
        observer, options = deepcopy(trained), {"all_weights": True, "lambda_anchor": anchor}
        history = finetune_observer(observer, features, sensors, y, 1 / 24, epochs=16, **options)
        assert np.isfinite(list(history.values())).all() and len(history["phys"]) == 16
        moved.append(abs(predict(observer, features) / start - 1).mean())
    assert moved[1] < moved[0] / 2


@pytest.mark.parametrize("n_feeds", [2, 5])
def test_the_physics_gets_each_feed_by_its_name(n_feeds):
    plant = adm1("pyadm1ode")
    feed = {name: 1.0 + k for k, name in enumerate(plant.input_names[:n_feeds])}
    data = generate_observer_dataset(1, feed, duration_days=1, feed_range=(1, 1))
    data = data.with_layout(data.layout._replace(feeds=list(feed)[::-1]))
    sensors = TorchObservationModel.from_adm1(plant, dict.fromkeys(data.layout.sensors, 1))
    network = Adm1Observer(data.params, data.x_ref, 3 + n_feeds, 4, seed=0, dtype=torch.float64)
    options = {"epochs": 1, "lambda_meas": 0}

    # The data set's own params hold its constant feed, in the plant's order.
    window = data.features[0], sensors, data.measurements[0], 1 / 24
    right = finetune_observer(deepcopy(network), *window, params=data.params, **options)["phys"][0]
    logs = replace(data, params=sensors.params)
    learned = deepcopy(network)
    offline = pretrain_observer_selfsup(learned, logs, sensors, **options).history["train"][0]
    assert offline == pytest.approx(right, rel=1e-6)
    assert finetune_observer(network, *window, **options)["phys"][0] != pytest.approx(right, 1e-3)
    assert SlidingWindowObserver(learned, sensors).input_names == plant.input_names[:n_feeds][::-1]


def test_a_record_in_any_order_adapts_as_standardised_features_do(data, sensors, trained):
    log, options = record(data), {"epochs": 3, "force": True}
    params = replace(data.params, feed=np.pad(log.u, [(0, 0), (0, 3)]))
    window = (
        (np.hstack([log.y, log.u]) - data.layout.mean) / data.layout.std,
        sensors,
        log.y,
        1 / 24,
    )
    expected = finetune_observer(deepcopy(trained), *window, params=params, **options)["loss"]
    for given in (log, record(data, order=(1, 0))):
        got = finetune_observer(deepcopy(trained), given, sensors, **options)["loss"]
        np.testing.assert_allclose(got, expected, rtol=1e-5)
        got = pretrain_observer_selfsup(deepcopy(trained), [given] * 2, sensors, **options)
        np.testing.assert_allclose(got.history["train"][1:], expected, rtol=1e-4)


def test_logs_that_do_not_suit_are_refused_by_name(data, sensors, trained):
    log, bare = record(data), tsfast.pretrained("adm1-observer").network
    five = TorchObservationModel.from_adm1(adm1(), dict.fromkeys(adm1().output_names[:5], 1))
    mistakes = {
        "expected the sensors and feeds": (trained, record(data, order=[0]), sensors),
        "must share one": (trained, [log, log[:9]], sensors),
        "obs_model is missing": (trained, log),
        "the observer reads": (trained, log, five),
        "does not know how its features": (bare, log, five),
    }
    for message, arguments in mistakes.items():
        with pytest.raises(ValueError, match=message):
            pretrain_observer_selfsup(*arguments)
    with pytest.raises(ValueError, match="does not know how its features"):
        SlidingWindowObserver(bare, five)
    with pytest.raises(ValueError, match="41 states and the constants"):
        Adm1TorchParams.from_adm1(pendulum())
    with pytest.raises(ValueError, match="unknown name 'maize'"):
        generate_observer_dataset(1, {"maize": 5.0})
    with pytest.raises(ValueError, match="unknown name 'lambda_physics'"):
        finetune_observer(trained, log, sensors, lambda_physics=1)


def test_a_digester_with_renamed_states_gives_the_same_numbers():
    def renamed(plant):
        saved = plant.to_saved()
        saved.config["states"] = [(f"x{k}", ends) for k, ends in enumerate(plant.states.values())]
        return System.from_saved(saved)

    def numbers(plant, real):
        data = generate_observer_dataset(4, FEEDS, system=plant, duration_days=1)
        network = Adm1Observer.from_adm1(plant, data.x_ref, 5, hidden=4, seed=0)
        pretrain_observer(network, data, epochs=2)
        sensors = TorchObservationModel.from_adm1(real, {"Q_gas": 10, "Q_ch4": 5, "pH": 0.02})
        online = SlidingWindowObserver(network, sensors, finetune_every=25, finetune_epochs=2)
        smoother = PinnSmoother(plant, sensors.sensors, data.x_ref, seed=0)
        time = np.arange(25) / 24
        smoother.fit(time, data.measurements[0], 0, 1, 5, epochs=3, u=[4.7, 4, 0, 0, 0])
        return *stack_estimates(online.run(record(data))), smoother.estimate(time).state

    plants = adm1("pyadm1ode"), adm1("balanced")
    np.testing.assert_array_equal(numbers(*map(renamed, plants)), numbers(*plants))


def test_the_gru_is_in_training_mode_whenever_a_gradient_passes_it(data, sensors, trained):
    modes = []
    trained.eval().gru.register_forward_hook(
        lambda gru, args, out: modes.extend([gru.training] * out[0].requires_grad)
    )
    finetune_observer(trained, record(data), sensors, epochs=3, force=True, lambda_anchor=1)
    assert modes == [True] * 3


def test_the_window_forgets_nothing(data, sensors, trained):
    online = SlidingWindowObserver(trained, sensors, window_hours=6)
    estimates = online.run(*stream(data))
    states, stds = stack_estimates(estimates)
    np.testing.assert_allclose(states, predict(trained, data.features[0]), rtol=1e-3)
    assert estimates[24].t == 1 and len(online.memory.rows) <= 7
    replayed = online.replay(*(values[None] for values in stream(data)))
    np.testing.assert_allclose(np.squeeze(replayed), [states, stds], rtol=1e-4)


@pytest.mark.parametrize("mc_samples", [1, 8])
def test_the_bands_hold_on_fresh_scenarios(sensors, mc_samples):
    data, fresh = (generate_observer_dataset(60, FEEDS, duration_days=1, seed=k) for k in (1, 2))
    network = blank(data, dropout=0.1)
    pretrain_observer(network, data, epochs=20, lr=1e-2)
    online, inside = SlidingWindowObserver(network, sensors, mc_samples=mc_samples, seed=0), []
    for k in range(15):
        online.reset()
        states, stds = stack_estimates(online.run(*stream(fresh, k)))
        inside.append(abs(states - fresh.states[k]) / stds)
    assert np.mean(np.array(inside) < 2) > 0.88 and np.median(inside) > 0.3


def test_advancing_changes_nothing_even_when_finetuning_is_due(data, sensors, trained):
    options = {"finetune_every": 1, "min_steps": 2, "finetune_kwargs": {"force": True}}
    online = SlidingWindowObserver(trained, sensors, mc_samples=4, finetune_epochs=1, **options)
    y, u = stream(data)
    online.run(y[:3], u[:3])
    weights, memory = deepcopy(trained), deepcopy(online.memory)
    a, b = (online.advance(online.memory, y[3], u[3], online.dt)[1:3] for _ in range(2))
    np.testing.assert_equal([a, online.memory], [b, memory])
    assert same_weights(weights, trained)


def test_online_finetuning_corrects_a_meter_that_reads_high():
    series, errors = generate_benchmark(1, 7).first_days(4), []
    for every in (0, 24):
        online = SlidingWindowObserver(tsfast.pretrained("adm1-observer"), finetune_every=every)
        run = online.run(series.measurements[0] * [1.15, 1, 1, 1, 1], series.noisy_feed[0])
        gas = online.system.observe(stack_estimates(run)[0])[48:, 0]
        errors.append(abs(gas / series.outputs[0, 48:, 0] - 1).mean())
    assert errors[1] < errors[0] / 2


def test_a_version_1_observer_finetunes_on_the_window_that_it_was_saved_with():
    online = tsfast.load(SAVED / "sliding-observer.safetensors")
    first = online.follow(online.stream, [1000, 500, 7.5], 4.7)[1]
    np.testing.assert_allclose(first.std[[6, 27]], [0.02389259, 0.13967222], rtol=1e-4)
    online.finetune_every, online.finetune_epochs, online.finetune_kwargs = 4, 3, {"force": True}
    estimate = online.step([1000, 500, 7.5], 4.7)
    assert estimate.finetuned and online.window == 4
    assert online.obs_model.params.q_ad == pytest.approx(4.14494168518371)
    np.testing.assert_allclose(estimate.state[[6, 27]], [0.42003616, 2.89423356], rtol=1e-5)


@pytest.mark.parametrize("feed", [{}, {"feed_aware": False}, {"nominal_feed_sum": 8.7}])
def test_a_finetuning_observer_resumes_exactly(data, sensors, trained, tmp_path, feed):
    online = SlidingWindowObserver(
        trained,
        sensors,
        data.layout.mean,
        data.layout.std,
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
    np.testing.assert_equal(loaded.layout, data.layout)


def test_an_older_observer_keeps_its_coordinates_when_it_takes_over_a_plants_constants():
    observer = tsfast.load(SAVED.with_name("v1-shipped") / "adm1-observer.safetensors")
    plant, series = adm1("balanced"), generate_benchmark(1, 7).first_days(1)
    before = observer.replay(series.measurements, series.noisy_feed)[0]
    model = TorchObservationModel.from_adm1(plant, dict.fromkeys(observer.sensor_names, 1))
    log = tsfast.Record(series.noisy_feed[0], series.measurements[0], 1 / 24)
    finetune_observer(observer, log, model, epochs=1, lr=1e-9)
    after = observer.replay(series.measurements, series.noisy_feed)[0]
    assert observer.network.system.params["p_ext"] == plant.params["p_ext"]
    np.testing.assert_allclose(after[..., :7], before[..., :7], rtol=1e-3)
