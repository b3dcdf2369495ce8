"""Explain a model that you already have. Usage: existing_model.py MODEL_FOLDER"""

import sys

from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier

from invase_training import train

wines, growers = load_wine(return_X_y=True, as_frame=True)
forest = RandomForestClassifier(random_state=0).fit(wines, growers)

surrogate = train(wines, predictions=forest.predict_proba, out=sys.argv[1], effort=0.1)
print(f"Agrees with the forest on {surrogate.metrics['masked']['accuracy']:.0%} of held-out rows")
print(surrogate.explain(wines[:1])[0].selected_features)
