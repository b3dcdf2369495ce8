"""Three models that a team might already run: fitted, exported to ONNX, and explained by SHAP."""

import lightgbm
import numpy as np
import onnxruntime
import shap
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from skl2onnx import to_onnx, update_registered_converter
from skl2onnx.common import shape_calculator
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from harness import LIGHTGBM

FOREST = {"n_estimators": 100, "max_depth": 10, "min_samples_leaf": 5}
MLP = {"hidden_layer_sizes": (64, 32), "early_stopping": True}
# The classifier, the regressor, and the settings of both.
KINDS = {
    "LightGBM": (lightgbm.LGBMClassifier, lightgbm.LGBMRegressor, LIGHTGBM),
    "forest": (RandomForestClassifier, RandomForestRegressor, FOREST),
    "MLP": (MLPClassifier, MLPRegressor, MLP),
}
BACKGROUND = 100

update_registered_converter(
    lightgbm.LGBMClassifier,
    "LightGbmLGBMClassifier",
    shape_calculator.calculate_linear_classifier_output_shapes,
    convert_lightgbm,
    options={"nocl": [True, False], "zipmap": [True, False]},
)
update_registered_converter(
    lightgbm.LGBMRegressor,
    "LightGbmLGBMRegressor",
    shape_calculator.calculate_linear_regressor_output_shapes,
    convert_lightgbm,
    options={"split": None},
)


def exportable(frame):
    """Plain names, float32 numbers and text without missing values, as skl2onnx needs them."""
    words = frame.select_dtypes("category").columns
    plain = frame.astype({name: object if name in words else "float32" for name in frame})
    plain = plain.fillna(dict.fromkeys(words, "not given"))
    return plain.rename(columns=lambda name: "c_" + "".join(filter(str.isalnum, name)))


class ReferenceModel:
    """A pipeline. Its first step gives a number for each column, and SHAP explains the rest."""

    def __init__(self, kind, task, frame, labels):
        numbers = list(frame.select_dtypes("number"))
        words = [name for name in frame if name not in numbers]
        self.kind, self.columns, self.numbers = kind, numbers + words, numbers
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        steps = [make_column_transformer((SimpleImputer(), numbers), (codes, words))]
        if kind == "MLP":
            places = list(range(len(self.columns)))
            scaled = StandardScaler(), places[: len(numbers)]
            one_hot = OneHotEncoder(handle_unknown="ignore"), places[len(numbers) :]
            steps.append(make_column_transformer(scaled, one_hot, sparse_threshold=0))
        classifier, regressor, settings = KINDS[kind]
        if task == "regression":
            labels = (labels - labels.mean()) / labels.std()
        last = (regressor if task == "regression" else classifier)(**settings, random_state=0)
        self._pipeline = make_pipeline(*steps, last).fit(frame[self.columns], labels)
        self._sample, self._to_export = frame[self.columns][:BACKGROUND], self._pipeline
        if kind == "MLP":
            # skl2onnx cannot chain two column transformers, so it gets one that does the same.
            in_one = make_column_transformer(
                (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
                (OneHotEncoder(handle_unknown="ignore"), words),
                sparse_threshold=0,
            )
            self._to_export = make_pipeline(in_one.fit(frame[self.columns]), last)

    def __call__(self, frame):
        """The second class's probability, or the value."""
        return _output(self._pipeline, frame[self.columns])

    def steps(self):
        """Two functions: from a frame to a number for each of `columns`, and on to the output."""
        first, rest = self._pipeline[0], self._pipeline[1:]
        return lambda frame: first.transform(frame[self.columns]), lambda rows: _output(rest, rows)

    def export(self, path):
        options = {"zipmap": False} if is_classifier(self._pipeline) else None
        opsets = {"": 18, "ai.onnx.ml": 3}
        model = to_onnx(self._to_export, self._sample[:1], options=options, target_opset=opsets)
        path.write_bytes(model.SerializeToString())

    def run_export(self, path, frame):
        session = onnxruntime.InferenceSession(path)
        feed = {entry.name: frame[[entry.name]].to_numpy() for entry in session.get_inputs()}
        return session.run(None, feed)[-1][:, -1]

    def shap_explainer(self):
        """A function from a frame to its SHAP values, in the order of `columns`."""
        encode, last = self._pipeline[0].transform, self._pipeline[-1]
        if self.kind == "LightGBM":
            return lambda frame: last.predict(encode(frame), pred_contrib=True)[:, :-1]
        if self.kind == "forest":
            trees = shap.TreeExplainer(last)
            return lambda frame: np.atleast_3d(
                trees.shap_values(encode(frame), check_additivity=False)
            )[..., -1]
        permutation = shap.PermutationExplainer(
            lambda rows: _output(self._pipeline[1:], rows), encode(self._sample), seed=0
        )
        return lambda frame: permutation(encode(frame), silent=True).values


def _output(model, rows):
    return model.predict_proba(rows)[:, 1] if is_classifier(model) else model.predict(rows)
