import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from leakgauge.digests import digest_of
from leakgauge.store import ArtifactLost, open_store
from leakgauge.store.artifacts import decode, encode

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
ARRAYS = arrays.arrays(st.sampled_from([np.uint8, np.int64, np.bool_]), arrays.array_shapes(min_dims=0))


@given(JSON, ARRAYS)
def test_payloads_come_back_whole(value, array):
    payload = decode(encode({"value": value, "array": array.T}))
    assert payload["value"] == value
    np.testing.assert_array_equal(payload["array"], array.T, strict=True)


@given(JSON, JSON)
def test_keys_differ_exactly_when_their_inputs_do(one, other):
    assert digest_of(one) == digest_of(decode(encode({"value": one}))["value"])
    if one != other:
        assert digest_of(one) != digest_of(other) and digest_of(one, other) != digest_of(other, one)


@given(ARRAYS)
def test_keys_follow_an_arrays_content_and_shape(array):
    assert digest_of(array) == digest_of(array.copy()) != digest_of(array[None])
    assert digest_of(array) != digest_of(np.asarray(~array))


@pytest.mark.parametrize(
    "damage", [lambda old: old[:-1], lambda old: old[:-1] + b"x", pickle.dumps, lambda _: b""]
)
def test_a_damaged_artifact_counts_as_missing(damage, address):
    store = open_store(address)
    artifact = store.put("step/key", {"values": np.arange(9)})
    assert store.find("step/key") == artifact
    store.place.write("v1/steps/step/key", damage(store.place.read("v1/steps/step/key")))
    assert store.find("step/key") is None
    with pytest.raises(ArtifactLost):
        artifact.load()


def test_an_artifact_copied_to_another_key_counts_as_missing(address):
    store = open_store(address)
    store.put("step/one", {"value": 1})
    store.place.write("v1/steps/step/other", store.place.read("v1/steps/step/one"))
    assert store.find("step/other") is None
