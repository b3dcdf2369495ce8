"""The same three networks behind MLServer. It is sent codes, so it has no encoding to do."""

import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class ThreeNetworks(MLModel):
    async def load(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.selector, self.predictor, self.baseline = (
            onnxruntime.InferenceSession(f"{self.settings.parameters.uri}/{name}.onnx", options)
            for name in ("selector", "predictor", "baseline")
        )
        return True

    async def predict(self, payload):
        feed = {"codes": NumpyCodec.decode_input(payload.inputs[0])}
        threshold = np.full((len(feed["codes"]), 1), 0.5, np.float32)
        chances = self.selector.run(None, feed | {"threshold": threshold})[0]
        masked = self.predictor.run(None, feed | {"mask": (chances > 0.5).astype(np.float32)})[0]
        full = self.baseline.run(None, feed)[0]
        outputs = {
            "selected": chances > 0.5,
            "selection_probabilities": chances,
            "masked_prediction": masked,
            "full_prediction": full,
            "divergence": (full * np.log((full + 1e-9) / (masked + 1e-9))).sum(1),
        }
        tensors = [NumpyCodec.encode_output(name, array) for name, array in outputs.items()]
        return InferenceResponse(model_name=self.name, outputs=tensors)
