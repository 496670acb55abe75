"""One file format: what goes in comes out, and anything else is refused by name."""

import os

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tsfast.storage import Saved, read_saved, write_saved

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.bool, torch.complex64]
names = st.text('a/%."é \n', max_size=3)
tensors = st.builds(
    lambda shape, dtype: torch.arange(int(np.prod(shape))).reshape(shape).to(dtype),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from(DTYPES),
)
configs = st.dictionaries(names, st.none() | names | st.floats(allow_nan=False), max_size=2)
leaves = st.builds(Saved, configs, st.dictionaries(names, tensors, max_size=3))
trees = st.builds(
    Saved,
    configs,
    st.dictionaries(names, tensors, max_size=3),
    st.dictionaries(names, leaves, max_size=2),
)


def assert_same(a, b):
    assert a.config == b.config and list(a.parts) == list(b.parts)
    torch.testing.assert_close(a.tensors, b.tensors, rtol=0, atol=0)
    for name in a.parts:
        assert_same(a.parts[name], b.parts[name])


@pytest.fixture
def path(tmp_path):
    write_saved(tmp_path / "m.safetensors", "gain", Saved({"dt": 0.25}, {"k": torch.ones(3)}))
    return tmp_path / "m.safetensors"


@settings(derandomize=True, deadline=None, max_examples=40)
@given(trees)
def test_any_tree_returns_as_it_went(tmp_path_factory, saved):
    path = tmp_path_factory.getbasetemp() / "tree.safetensors"
    write_saved(path, "tree", saved)
    assert_same(read_saved(path)[1], saved)


def test_shared_and_transposed_tensors(path):
    weight = torch.arange(6.0).reshape(2, 3)
    saved = Saved({}, {"a": weight, "b": weight, "c": weight.T})
    write_saved(path, "tied", saved)
    assert_same(read_saved(path)[1], saved)


def test_every_truncation_and_changed_byte_is_refused_or_harmless(path):
    whole, original = path.read_bytes(), read_saved(path)
    for k in range(len(whole)):
        path.write_bytes(whole[:k])
        with pytest.raises(ValueError, match="m.safetensors.*truncated"):
            read_saved(path)
        path.write_bytes(whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :])
        try:
            kind, saved = read_saved(path)
        except ValueError as error:
            assert "m.safetensors" in str(error)
        else:
            assert kind == original[0]
            assert_same(saved, original[1])


def test_foreign_newer_and_missing_files(path):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    weights = {"k": torch.ones(3)}
    safetensors.torch.save_file(
        weights, path, metadata | {"version": str(int(metadata["version"]) + 1)}
    )
    with pytest.raises(ValueError, match="m.safetensors.*newer tsfast"):
        read_saved(path)
    safetensors.torch.save_file(weights, path)
    with pytest.raises(ValueError, match="m.safetensors.*tsfast did not write"):
        read_saved(path)
    torch.save(weights, path)
    with pytest.raises(ValueError, match="m.safetensors.*not a safetensors file"):
        read_saved(path)
    with pytest.raises(FileNotFoundError, match="other"):
        read_saved(path.with_name("other"))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    whole = path.read_bytes()
    with pytest.raises(TypeError, match="JSON values only"):
        write_saved(path, "gain", Saved({"f": print}))

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_saved(path, "gain", Saved({"dt": 1}))
    assert path.read_bytes() == whole and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("shape", [(1,), (1, 1), (3, 1), (1, 3)])
def test_tensors_with_a_stride_of_zero(path, shape):
    saved = Saved({}, {"u": torch.tensor(0.5).as_strided(shape, [0] * len(shape))})
    write_saved(path, "broadcast", saved)
    assert_same(read_saved(path)[1], saved)
