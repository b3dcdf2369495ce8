// How far to trust a selection, be it the model's or the reader's own.

import { isNumber } from "./words.js";

// The gap between the two predictions, in any class's probability or in the target's standard
// deviations. `close` is where `until_agreed` stops.
const CLASS_GAPS = { close: 0.05, far: 0.2 };
const NUMBER_GAPS = { close: 0.1, far: 0.5 };

export const findingsOf = (model) => model.metrics?.findings ?? [];
const has = (model, wanted) => findingsOf(model).some(({ seriousness }) => seriousness === wanted);
export const damning = (model) => has(model, "serious") && "Do not rely on this: the audit found a serious fault in this model.";
// That features were added is how reasons come to agree with the answer.
export const isWorrying = ({ code }) => code !== "extended";

// `selection` names it, as the subject of a sentence.
export function judge(model, selection, masked, full, warnings) {
  const says = (tone, text) => ({ tone, text });
  if (damning(model)) return says("bad", damning(model));
  if (masked.label !== full.label) return says("bad", `${selection} is not enough: alone, it gives another answer.`);
  const { close, far } = isNumber(model.target) ? NUMBER_GAPS : CLASS_GAPS;
  const gap = gapBetween(model.target, masked, full);
  if (gap > far) return says("bad", `${selection} is not enough: it misses much of what the prediction rests on.`);
  if (gap > close) return says("doubt", `${selection} accounts for only part of the prediction.`);
  const enough = `${selection} accounts for the prediction`;
  if (warnings.some(isWorrying)) return says("doubt", `${enough}, but see the warnings.`);
  return has(model, "caution") ? says("doubt", `${enough}, but the audit has doubts about this model.`) : says("good", `${enough}.`);
}

function gapBetween(target, masked, full) {
  if (isNumber(target)) return Math.abs(masked.value - full.value) / target.scale;
  return Math.max(...Object.entries(full.probabilities).map(([label, chance]) => Math.abs(chance - masked.probabilities[label])));
}
