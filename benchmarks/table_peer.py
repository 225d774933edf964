"""What a user of scikit-learn would run on a small table: python table_peer.py FILE LABEL OUT"""

import sys

import joblib
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

file, label, out = sys.argv[1:]
frame = pd.read_csv(file)
labels = frame.pop(label)
numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
columns = make_column_transformer(
    (numbers, make_column_selector(dtype_include="number")),
    (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
)
joblib.dump(make_pipeline(columns, LogisticRegressionCV()).fit(frame, labels), out)
