#!/bin/sh
# Explain a file as a European spreadsheet saves it. Usage: whole_file.sh models/penguins FOLDER
set -e
cat >"$2/sightings.csv" <<'END'
Sightings in January

ring;island;bill_length_mm;bill_depth_mm;flipper_length_mm;body_mass_g;sex
A-017;Biscoe;47,5;14,2;215;5100;
A-018;Torgersen;38,9;17,8;181;3625;female
END
invase explain "$1" "$2/sightings.csv" --out "$2/explained.csv"
cat "$2/explained.csv"
