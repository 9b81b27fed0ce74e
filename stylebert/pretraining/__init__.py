"""The pretraining run, its data, and a module for each objective."""

from stylebert.pretraining.masked_lm import MaskedObjective
from stylebert.pretraining.objective import OBJECTIVES, Objective, register_objective

__all__ = ["OBJECTIVES", "MaskedObjective", "Objective", "register_objective"]
