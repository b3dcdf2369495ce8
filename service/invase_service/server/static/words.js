// Numbers and names as a person reads them.

const LEAST_SHOWN = 0.001;

export const count = (number, noun, plural = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;

export const share = (part) => (part > 0 && part < 0.005 ? "<1%" : `${Math.round(100 * part)}%`);

// No prediction is certain, so none is rounded to 0% or 100%.
export function chance(probability) {
  if (probability < LEAST_SHOWN) return "<0.1%";
  return probability > 1 - LEAST_SHOWN ? ">99.9%" : `${(100 * probability).toFixed(1)}%`;
}

export const isNumber = (target) => target.task === "regression";

// With as many decimals as show about a hundredth of the target's spread.
export function amount(target, value) {
  const places = Math.max(0, 2 - Math.floor(Math.log10(target.scale)));
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places, signDisplay: "negative" };
  const isExtreme = places > 8 || Math.abs(value) >= 1e15;
  return value.toLocaleString("en", isExtreme ? { notation: "scientific" } : digits).replace("-", "−");
}

// A level or an effect of the reasons: in probability, or in the target's units.
export const level = (target, value) => (isNumber(target) ? amount(target, value) : chance(value));

export function effect(target, value) {
  const size = isNumber(target) ? amount(target, Math.abs(value)) : (100 * Math.abs(value)).toFixed(1);
  return /[1-9]/.test(size) ? (value < 0 ? "−" : "+") + size : size;
}

// An effect that is absent, or too small to show, has none.
export const direction = (target, value = 0) => ({ "+": "raises", "−": "lowers" })[effect(target, value)[0]] ?? "";

export const titleOf = (feature) => feature.label ?? feature.name;

export const titleNamed = (model, name) => titleOf(model.features.find((feature) => feature.name === name) ?? { name });

export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

// The class 1.0 is the number 1 here, while its key is "1.0".
export function probabilityOf({ probabilities }, label) {
  const key = Object.hasOwn(probabilities, label) ? label : Object.keys(probabilities).find((text) => Number(text) === label);
  return probabilities[key];
}

export const inBrief = (target, prediction) =>
  isNumber(target) ? amount(target, prediction.value) : `${prediction.label}, ${chance(probabilityOf(prediction, prediction.label))}`;
