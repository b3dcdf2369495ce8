// How far to trust a selection, be it the model's or the user's own.

import { isRegression } from "./format.js";

// The distance between the two predictions, in any class's probability or in the target's standard
// deviations. `close` is where `until_agreed` stops.
const CLASS_DISTANCES = { close: 0.05, far: 0.2 };
const NUMBER_DISTANCES = { close: 0.1, far: 0.5 };

export const findingsOf = (model) => model.metrics?.findings ?? [];
const has = (model, wanted) => findingsOf(model).some(({ seriousness }) => seriousness === wanted);
export const seriousWarning = (model) => has(model, "serious") && "Do not rely on this: the audit found a serious flaw in this model.";
// Extending the selection is the normal way to reach agreement, so it is not a concern.
export const isConcern = ({ code }) => code !== "extended";
// A prediction from no words would look confident and mean nothing, so none is shown.
export const hasNoWords = (warnings) => warnings.some(({ code }) => code === "empty_text");

// `selection` names it, as the subject of a sentence.
export function judge(model, selection, masked, full, warnings) {
  const says = (tone, text) => ({ tone, text });
  if (seriousWarning(model)) return says("bad", seriousWarning(model));
  if (masked.label !== full.label) return says("bad", `${selection} is not enough: alone, it gives a different prediction.`);
  const { close, far } = isRegression(model.target) ? NUMBER_DISTANCES : CLASS_DISTANCES;
  const distance = distanceBetween(model.target, masked, full);
  if (distance > far) return says("bad", `${selection} is not enough: it misses much of what the prediction rests on.`);
  if (distance > close) return says("doubt", `${selection} accounts for only part of the prediction.`);
  const enough = `${selection} accounts for the prediction`;
  if (warnings.some(isConcern)) return says("doubt", `${enough}, but see the warnings.`);
  return has(model, "caution") ? says("doubt", `${enough}, but the audit raised concerns about this model.`) : says("good", `${enough}.`);
}

function distanceBetween(target, masked, full) {
  if (isRegression(target)) return Math.abs(masked.value - full.value) / target.scale;
  return Math.max(...Object.entries(full.probabilities).map(([label, value]) => Math.abs(value - masked.probabilities[label])));
}
