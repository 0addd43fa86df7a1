"""The requests that TF Serving replays before it lets a new version take traffic."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# The fields used of `tensorflow.serving.PredictionLog`, whose own package pins TensorFlow's
# version. On the wire a map is a list of entries, and a nested message is its bytes.
_SCHEMA = """
name: "warmup.proto"
message_type { name: "PredictionLog" field { name: "predict_log" number: 6 type_name: "Log" } }
message_type { name: "Log" field { name: "request" number: 1 type_name: "Request" } }
message_type {
  name: "Request"
  field { name: "model_spec" number: 1 type_name: "ModelSpec" }
  field { name: "inputs" number: 2 type_name: "Input" label: LABEL_REPEATED }
}
message_type { name: "ModelSpec" field { name: "signature_name" number: 3 type: TYPE_STRING } }
message_type {
  name: "Input"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_BYTES }
}
"""


@cache
def prediction_log_class() -> Any:
    """Return the message class of a warm-up record."""
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("PredictionLog"))


def write_warmup(version_dir: Path, signatures: dict[str, Any], sample: np.ndarray) -> None:
    """Write one request for each signature, with a batch of one `sample`.

    A larger batch would fail the load on a server with a smaller `max_batch_size`.
    """
    files = {"image_bytes": [tf.io.encode_png(np.zeros((8, 8, 3), "u1")).numpy()]}
    path = version_dir / "assets.extra" / "tf_serving_warmup_requests"
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, function in signatures.items():
            (spec,) = tf.nest.flatten(function.structured_input_signature)
            tensor = tf.make_tensor_proto(files.get(spec.name, sample), spec.dtype)
            request = {
                "model_spec": {"signature_name": name},
                "inputs": [{"key": spec.name, "value": tensor.SerializeToString()}],
            }
            record = prediction_log_class()(predict_log={"request": request})
            writer.write(record.SerializeToString())
