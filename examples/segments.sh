#!/bin/sh
# From a table of customers to a ranked list, an importance chart and segments.
set -eu
invase train Telco-Customer-Churn.csv --target Churn --out models/churn
invase explain models/churn Telco-Customer-Churn.csv --top 200 --toward Yes --reasons 3 \
  --attribution shap --out at-risk.xlsx
invase audit models/churn Telco-Customer-Churn.csv --by Contract --report churn.html
