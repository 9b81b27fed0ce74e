"""The two small networks that weigh the evidence. `tools/fit_corrector.py` fits them."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stylebert.files import read_stored_json, resource, to_json
from stylebert.settings.correction import SCORER_FILE

FORMAT_VERSION = 1


class Scorer(nn.Module):
    """From [places, candidates, features] to the logits of keeping the character and then of each candidate."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.direct = nn.Linear(features, 1)
        self.layers = nn.Sequential(nn.Linear(features, width), nn.SiLU(), nn.Linear(width, 1, bias=False))

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.pad((self.direct(features) + self.layers(features)).squeeze(-1), (1, 0))

    @torch.no_grad()
    def chances(self, features: np.ndarray) -> np.ndarray:
        """[places, candidates]. What is missing to 1 is the chance that the character is right."""
        return self(torch.from_numpy(features)).softmax(dim=1)[:, 1:].numpy()


class Scorers(NamedTuple):
    first: Scorer  # finds the suspects
    second: Scorer  # judges them
    habits: dict[str, int]  # a typed character and the one that was meant -> in how many stretches of the data

    def to_json(self) -> str:
        weights = {
            look: {name: weight.double().round(decimals=3).tolist() for name, weight in scorer.state_dict().items()}
            for look, scorer in {"first": self.first, "second": self.second}.items()
        }
        return to_json({"format_version": FORMAT_VERSION, "habits": self.habits} | weights) + "\n"

    @classmethod
    def load(cls, path: Path) -> "Scorers":
        stored, scorers = read_stored_json(path, FORMAT_VERSION), []
        for look in ("first", "second"):
            weights = {name: torch.tensor(values) for name, values in stored[look].items()}
            with torch.device("meta"):  # so that no random numbers are drawn
                scorers.append(Scorer(*reversed(weights["layers.0.weight"].shape)))
            scorers[-1].load_state_dict(weights, assign=True)
        return cls(scorers[0], scorers[1], stored["habits"])


@cache
def shipped_scorers() -> Scorers:
    return Scorers.load(resource(SCORER_FILE))
