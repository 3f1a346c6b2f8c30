import json

import torch


def assert_same_model(actual, expected):
    assert actual.config == expected.config
    actual_state, expected_state = actual.state_dict(), expected.state_dict()
    assert actual_state.keys() == expected_state.keys()
    assert not [k for k, t in actual_state.items() if not torch.equal(t, expected_state[k])]


def read_document(directory):
    return json.loads((directory / "config.json").read_text())


def edit_config(directory, change):
    document = read_document(directory)
    change(document)
    (directory / "config.json").write_text(json.dumps(document))


SCORES = {"dataset": "toy", "method": "By a test.", "count": 3, "metrics": {"mae": 0.125}}
