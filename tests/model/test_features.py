import numpy as np

from benchmarks.streams import dataset
from model.features import FeatureEncoder, value_hash


def events(*features):
    return dataset([{"src": "a", "dst": "b", "time": 0, "features": each} for each in features]).events


def test_a_value_means_the_same_as_a_number_and_as_text():
    encoder = FeatureEncoder.fit(events({"amount": 1, "zip": "10115"}, {"amount": 30, "zip": "80331"}, {"amount": 7}))
    usual, swapped = encoder.encode(events({"amount": 12.5, "zip": "80331"}, {"amount": "12.5", "zip": 80331}))
    assert np.array_equal(usual, swapped)
    assert usual[0] > 0
    assert usual[1:].tolist() == [0, 1, 0]


def test_amounts_that_always_come_as_text_are_numbers():
    assert FeatureEncoder.fit(events({"amount": "1.50"}, {"amount": "30"})).columns == ["amount (number)"]


def test_missing_and_unknown_values():
    encoder = FeatureEncoder.fit(events({"x": 1, "kind": "a"}, {"x": 3}, {"kind": "a"}))
    assert encoder.columns == ["x (number)", "x (missing)", f"kind = {value_hash('a')}", "kind (other)"]
    assert encoder.encode(events({"kind": "new", "novel": 5})).tolist() == [[0, 1, 0, 1]]


def test_stored_text_is_read_as_a_files_would_be():
    written = [{"amount": "$1,950.00", "foreign": "True"}, {"amount": "NA", "foreign": "false"}, {"amount": "12,5"}]
    plain = [{"amount": 1950, "foreign": True}, {"foreign": False}, {"amount": 12.5}]
    encoder = FeatureEncoder.fit(events(*written))
    assert encoder == FeatureEncoder.fit(events(*plain))
    assert np.array_equal(encoder.encode(events(*written)), encoder.encode(events(*plain)))


def test_one_stray_word_does_not_make_an_amount_a_category():
    assert not FeatureEncoder.fit(events(*({"amount": n} for n in range(20)), {"amount": "unknown"})).texts
