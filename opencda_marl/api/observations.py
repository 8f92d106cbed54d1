"""The registries for `MARL.observation` and `MARL.context_encoder`.

An observation has a state vector for the ego vehicle, and a context with one row per neighbour.
"""

from dataclasses import dataclass

from opencda_marl.api.registry import Registry
from sim_bridge.features import (
    CONTEXT_FEATURES,
    DECENTRALISED_CONTEXT_FEATURES,
    DECENTRALISED_STATE_FEATURES,
    NEGOTIATION_CONTEXT_FEATURES,
    NEGOTIATION_STATE_FEATURES,
    STATE_FEATURES,
)
from sim_bridge.settings import Settings


@dataclass(frozen=True)
class ObservationEntry:
    implementation: object  # An `ObservationModel` subclass, or a `sim_bridge.task.Observer`.
    state_features: int  # The width of the state, without the preference.
    context_features: int  # The width of one context row.
    settings: type[Settings] | None = None  # The block `MARL.observation_settings.<name>`.
    # Whether it withholds the central plan and the routes of SUMO's drivers. A profile with a path
    # action that reads them is then rejected.
    is_decentralised: bool = False


OBSERVATIONS = Registry[ObservationEntry](
    "observation",
    {
        "standard": ObservationEntry(
            "sim_bridge.observations.standard:StandardObservationModel",
            len(STATE_FEATURES),
            len(CONTEXT_FEATURES),
        ),
        "negotiation": ObservationEntry(
            "sim_bridge.observations.negotiation:NegotiationObservationModel",
            len(NEGOTIATION_STATE_FEATURES),
            len(NEGOTIATION_CONTEXT_FEATURES),
        ),
        "decentralised": ObservationEntry(
            "sim_bridge.observations.decentralised:DecentralisedObservationModel",
            len(DECENTRALISED_STATE_FEATURES),
            len(DECENTRALISED_CONTEXT_FEATURES),
            is_decentralised=True,
        ),
    },
)

# An entry is a torch module class, constructed as `cls(row_dim, hidden_dim)`. It maps a context of
# shape (n, neighbours, row_dim) and its (n,) counts of valid rows to shape (n, hidden_dim).
CONTEXT_ENCODERS = Registry[object](
    "context encoder",
    {
        "lstm": "opencda_marl.learners.networks.layers:ContextLstm",
        "pooling": "opencda_marl.learners.networks.layers:ContextPooling",
    },
)
