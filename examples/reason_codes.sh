#!/bin/sh
# From a saved LightGBM model to a sheet of declined applicants, each with up to four reason codes.
set -eu
invase train applicants.csv --model model.txt --target outcome --positive Bad \
  --wording loans.toml --out models/loans
invase explain models/loans applicants.csv --only Bad --reasons 4 --direction raises \
  --out declined.xlsx
