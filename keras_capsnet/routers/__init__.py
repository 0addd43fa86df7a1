"""The ways to route, one to a file. Subclass `Router` for one of your own."""

from keras_capsnet.ops.fast.predictions import Predictions, Terms, Votes
from keras_capsnet.routers.attention import Attention
from keras_capsnet.routers.cosine import Cosine
from keras_capsnet.routers.dynamic import Dynamic
from keras_capsnet.routers.em import EM
from keras_capsnet.routers.inverted import InvertedAttention
from keras_capsnet.routers.router import Router, Rules
from keras_capsnet.routers.self_routing import SelfRouting
from keras_capsnet.routers.vb import VariationalBayes

__all__ = [
    "EM",
    "Attention",
    "Cosine",
    "Dynamic",
    "InvertedAttention",
    "Predictions",
    "Router",
    "Rules",
    "SelfRouting",
    "Terms",
    "VariationalBayes",
    "Votes",
]

#: The shortcuts for routers with their default settings.
BY_NAME: dict[str, type[Router]] = {
    "dynamic": Dynamic,
    "cosine": Cosine,
    "self": SelfRouting,
    "em": EM,
    "attention": Attention,
    "vb": VariationalBayes,
    "inverted": InvertedAttention,
}
