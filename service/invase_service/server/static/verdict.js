// How far to trust a selection, be it the model's or the reader's own.

import { isNumber } from "./words.js";

// The gap between the two predictions, in any class's probability or in the target's standard
// deviations. `close` is where `until_agreed` stops.
const CLASS_GAPS = { close: 0.05, far: 0.2 };
const NUMBER_GAPS = { close: 0.1, far: 0.5 };
const DAMNING = new Map([
  ["weak_model", "Do not rely on this: the model is no better than guessing."],
  ["leak", "Do not rely on these reasons: the audit doubts this model's explanations."],
]);
// These are listed with the others, but are no reason to doubt one case.
const MILD_FINDINGS = ["few_rows", "unstable"];

export const findingsOf = (model) => model.metrics?.findings ?? [];
export const damning = (model) => findingsOf(model).map(({ code }) => DAMNING.get(code)).find(Boolean);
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
  const isDoubted = findingsOf(model).some(({ code }) => !MILD_FINDINGS.includes(code));
  return isDoubted ? says("doubt", `${enough}, but the audit has doubts about this model.`) : says("good", `${enough}.`);
}

function gapBetween(target, masked, full) {
  if (isNumber(target)) return Math.abs(masked.value - full.value) / target.scale;
  return Math.max(...Object.entries(full.probabilities).map(([label, chance]) => Math.abs(chance - masked.probabilities[label])));
}
