// Formatting of numbers and names for display.

const MIN_SHOWN = 0.001;

export const count = (number, noun, plural = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;

export const share = (part) => (part > 0 && part < 0.005 ? "<1%" : `${Math.round(100 * part)}%`);

// No prediction is certain, so none is rounded to 0% or 100%.
export function formatProbability(probability) {
  if (probability < MIN_SHOWN) return "<0.1%";
  return probability > 1 - MIN_SHOWN ? ">99.9%" : `${(100 * probability).toFixed(1)}%`;
}

export const isRegression = (target) => target.task === "regression";

// With as many decimals as show about a hundredth of the target's spread.
export function amount(target, value) {
  const places = Math.max(0, 2 - Math.floor(Math.log10(target.scale)));
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places, signDisplay: "negative" };
  const isExtreme = places > 8 || Math.abs(value) >= 1e15;
  return value.toLocaleString("en", isExtreme ? { notation: "scientific" } : digits).replace("-", "−");
}

// A level or an effect of the reasons: in probability, or in the target's units.
export const level = (target, value) => (isRegression(target) ? amount(target, value) : formatProbability(value));

export function effect(target, value) {
  const size = isRegression(target) ? amount(target, Math.abs(value)) : (100 * Math.abs(value)).toFixed(1);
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

export const summarise = (target, prediction) =>
  isRegression(target) ? amount(target, prediction.value) : `${prediction.label}, ${formatProbability(probabilityOf(prediction, prediction.label))}`;
