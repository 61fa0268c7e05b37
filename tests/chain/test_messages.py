import json
import struct
from collections import OrderedDict
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rlsched.chain import ChainError
from rlsched.chain.errors import Malformed
from rlsched.chain.layout import MAX_ARRAYS, MAX_DEPTH, flatten, unpack

DTYPES = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes()
DTYPES |= arrays.floating_dtypes() | arrays.complex_number_dtypes()
WHOLE = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0))
LEAVES = WHOLE | WHOLE.map(np.transpose) | WHOLE.map(lambda array: array[::-2] if array.ndim else array)
TREES = st.dictionaries(
    st.text(max_size=5),
    st.recursive(LEAVES, lambda inner: st.dictionaries(st.text(max_size=5), inner, max_size=3)),
)


def exactly(tree):
    return [
        (key, exactly(value) if isinstance(value, dict) else (value.dtype, value.shape, value.tobytes()))
        for key, value in tree.items()
    ]


def packed(tree):
    layout, leaves = flatten(tree, 1 << 30)
    return layout.pack(leaves)


def nested(depth):
    return {"a": nested(depth - 1) if depth > 1 else 1}


def test_any_tree_of_arrays_arrives_as_it_was_sent_both_ways(rig):
    learner, actor = rig.pair()

    @given(TREES)
    def check(tree):
        actor.send(tree)
        assert exactly(learner.receive(timeout_s=10).data) == exactly(tree)
        version = learner.publish(tree)
        assert exactly(actor.fetch(newer_than=version - 1, timeout_s=10).data) == exactly(tree)

    check()


def test_numbers_lists_tensors_and_other_mappings_become_arrays_and_dicts():
    import torch

    tree = unpack(packed(OrderedDict(a=1.5, b=[1, 2], c=torch.ones(2), d=OrderedDict(e=True))))
    expected = {"a": np.array(1.5), "b": np.array([1, 2]), "c": np.ones(2, "f4"), "d": {"e": np.array(True)}}
    assert exactly(tree) == exactly(expected)


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ({"info": {"x": np.array([{}, None])}}, r"\['info'\]\['x'\] holds Python objects"),
        ({"x": None}, "holds Python objects"),
        ({"x": "text"}, "holds dtype <U4"),
        ({"x": np.zeros(1, "f4,f4")}, "only arrays of numbers"),
        ({"x": [[1], [1, 2]]}, "'x' cannot be made an array"),
        ({"x": np.ma.masked_array([1], [True])}, "masked array"),
        ({"x": {3: 1}}, r"keys must be strings, not 3 in \['x'\]"),
        (np.zeros(3), "must be a dict of arrays, not ndarray"),
        ({"x": np.zeros(5000, "u1")}, "past the limit of 4,096"),
    ],
)
def test_what_cannot_be_sent_is_refused_and_the_chain_goes_on(local, tree, cause):
    learner, actor = local.pair(max_message_bytes=4096)
    for hand_over in (actor.send, learner.publish):
        with pytest.raises(ChainError, match=cause):
            hand_over(tree)
    actor.send({"x": 7})
    assert (learner.receive(timeout_s=10).data, learner.version) == ({"x": 7}, 0)


def test_a_message_of_just_the_stated_size_passes(rig):
    learner, actor = rig.pair(max_message_bytes=1 << 16)
    noise = np.random.default_rng(0).integers(0, 256, (1 << 16) - 64, np.uint8)  # and the header
    actor.send({"x": noise})
    assert (learner.receive(timeout_s=10).data["x"] == noise).all()
    with pytest.raises(ChainError, match="past the limit"):
        actor.send({"x": np.append(noise, noise[:1])})


def test_nesting_and_the_number_of_arrays_have_limits():
    assert unpack(packed(nested(MAX_DEPTH))) == nested(MAX_DEPTH)
    assert len(unpack(packed(dict.fromkeys(map(str, range(MAX_ARRAYS)), np.zeros(1))))) == MAX_ARRAYS
    circle = {}
    circle["a"] = circle
    for tree in (nested(MAX_DEPTH + 1), circle, dict.fromkeys(map(str, range(MAX_ARRAYS + 1)), np.zeros(1))):
        with pytest.raises(ChainError, match="at most"):
            packed(tree)


@pytest.mark.parametrize(
    "header",
    [
        {"x": ["|O", [1]]},
        {"x": ["<f4", [-1]]},
        {"x": ["<f4", [True]]},
        {"x": ["<f4", [10**6]]},
        {"x": ["<f4", [0, 2**62]]},
        {"x": ["<f4", [1] * 100]},
        {"x": [["<f4"], [1]]},
        ["<f4", [1]],
        "[" * 100_000,
        '{"x":["<f4",[1]],"x":["<f4",[2]]}',
    ],
    ids=lambda header: str(header)[:30],
)
def test_a_header_that_lies_is_refused(header):
    text = (header if isinstance(header, str) else json.dumps(header, separators=(",", ":"))).encode()
    with pytest.raises(Malformed):
        unpack(bytearray(struct.pack("<I", len(text)) + text + bytes(1000)))


@given(TREES, st.data())
def test_a_damaged_message_is_refused_or_read_within_its_bounds(tree, data):
    message = packed(tree)
    with pytest.raises(Malformed):
        unpack(message[: data.draw(st.integers(0, len(message) - 1))])
    message[data.draw(st.integers(0, min(80, len(message) - 1)))] = data.draw(st.integers(0, 255))
    with suppress(Malformed):
        assert len(packed(unpack(message))) <= len(message)
