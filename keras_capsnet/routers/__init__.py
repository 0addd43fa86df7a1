"""The ways to route, one to a file."""

from keras_capsnet.routers.cosine import CosineRouter
from keras_capsnet.routers.dynamic import DynamicRouter
from keras_capsnet.routers.em import EMRouter
from keras_capsnet.routers.router import Router
from keras_capsnet.routers.self_routing import SelfRouter

BY_NAME: dict[str, type[Router]] = {
    "dynamic": DynamicRouter,
    "cosine": CosineRouter,
    "self": SelfRouter,
    "em": EMRouter,
}
