"""Capsules on a pretrained text encoder: python examples/text_encoder.py

Each token becomes a capsule, and is routed to the classes. This needs the `hub` extra, and the
first run downloads the encoder.
"""

import keras
import keras_hub
import numpy as np

import keras_capsnet as kc

ENCODER = "hf://distilbert/distilbert-base-uncased"
LENGTH = 16
CLASSES = ["food", "sport"]
TRAIN = {
    "The soup needs more salt.": "food",
    "She baked bread this morning.": "food",
    "We had rice and beans for lunch.": "food",
    "Fry the onions in butter.": "food",
    "This cheese goes well with pears.": "food",
    "He ordered a pizza with olives.": "food",
    "The striker scored in the last minute.": "sport",
    "She won the race by a second.": "sport",
    "We lost the match on penalties.": "sport",
    "Pass the ball to the wing.": "sport",
    "This team trains twice a day.": "sport",
    "He broke the long jump record.": "sport",
}
NEW = ["The noodles were too spicy.", "Our goalkeeper saved the game."]

keras.utils.set_random_seed(0)
tokenize = keras_hub.models.TextClassifierPreprocessor.from_preset(ENCODER, sequence_length=LENGTH)
backbone = keras_hub.models.Backbone.from_preset(ENCODER)
backbone.trainable = False

tokens = keras.Input((LENGTH,), dtype="int32")
is_token = keras.ops.not_equal(tokens, tokenize.tokenizer.pad_token_id)
features = backbone({"token_ids": tokens, "padding_mask": is_token})
words = kc.squash(keras.layers.Dense(16)(features))
capsules = kc.CapsuleLayer(len(CLASSES), 8, share_weights=True)(words, mask=is_token)
model = kc.CapsuleModel(keras.Model(tokens, capsules), value_range=None, class_names=CLASSES)


def token_ids(sentences):
    return keras.ops.convert_to_numpy(tokenize(list(sentences))["token_ids"])


model.compile(keras.optimizers.Adam(0.003))
model.fit(token_ids(TRAIN), np.array([CLASSES.index(name) for name in TRAIN.values()]), epochs=15)

for sentence, scores in zip(NEW, model.predict(token_ids(NEW)), strict=True):
    print(f"{CLASSES[scores.argmax()]}: {sentence}", scores)
