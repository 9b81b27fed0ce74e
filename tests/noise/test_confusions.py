from collections import Counter

import numpy as np
import pytest

from stylebert.noise.confusions import Confusions


@pytest.mark.parametrize("kind", ["sound", "shape"])
def test_the_stated_chances_are_those_of_picking(encoder, kind):
    confusions, draws = Confusions(encoder), np.random.default_rng(0).random(4000)
    tokens, alikes, chances = confusions.chances(kind)
    for token in np.unique(tokens)[::20]:
        picked = Counter(confusions.pick(kind, encoder.defaults[:, [token] * len(draws)], draws).tolist())
        expected = dict(zip(alikes[tokens == token].tolist(), chances[tokens == token]))
        assert {alike: count / len(draws) for alike, count in picked.items()} == pytest.approx(expected, abs=0.03)
