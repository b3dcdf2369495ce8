// The two predictions, and how far to trust them.

import { byId, element, percent, quantity, shareBar } from "./dom.js";

const CLASSES_SHOWN = 5;
// In nats. Going from an even chance to 65% is about the first, and to 83% about the second.
const CLOSE = 0.05;
const FAR = 0.3;

export function showAnswer(model, explanation, own) {
  const count = own ? own.used.size : explanation.selected_features.length;
  byId("masked-title").textContent = own ? `From your ${count}` : `From ${count} selected`;
  const order = Object.entries(explanation.full_prediction.probabilities ?? {}).sort((a, b) => b[1] - a[1]);
  const classes = order.slice(0, CLASSES_SHOWN).map(([label]) => label);
  byId("masked").replaceChildren(...prediction(own?.prediction ?? explanation.masked_prediction, classes));
  byId("full").replaceChildren(...prediction(explanation.full_prediction, classes));
  byId("reset").hidden = !own;

  const [level, verdict] = judge(model, explanation, own);
  Object.assign(byId("verdict"), { className: level, textContent: verdict });
  byId("reasons").replaceChildren(...reasons(model, explanation, own).map((text) => element("li", {}, text)));
}

export function describeEffect(model, fall) {
  const sign = fall < 0 ? "−" : "+";
  const size = Math.abs(fall);
  return sign + (model.target.task === "regression" ? quantity(size) : `${(100 * size).toFixed(0)} points`);
}

function prediction({ label, probabilities, value, std, interval }, classes) {
  const headline = element("p", { className: "headline" }, probabilities ? String(label) : quantity(value));
  if (interval) return [headline, `90% likely to be from ${interval.map(quantity).join(" to ")}`];
  if (!probabilities) return [headline, `give or take ${quantity(std)}`];
  return [headline, ...classes.map((name) => element("div", {}, name, shareBar(probabilities[name])))];
}

function judge(model, { divergence, warnings, masked_prediction, full_prediction }, own) {
  const found = model.metrics.findings.map(({ code }) => code);
  if (found.includes("weak_model")) return ["bad", "Not at all: this model is no better than guessing."];
  if (found.includes("leak")) return ["bad", "Not far: the audit doubts this model's explanations."];
  if (own) return ["doubt", "This selection is yours. If the two predictions agree, it is enough too."];
  if (divergence > FAR) return ["bad", "Not far: the selection misses much of what the full prediction rests on."];
  if (masked_prediction.label !== full_prediction.label) return ["doubt", "With care: the two predictions differ."];
  if (divergence > CLOSE) return ["doubt", "With care: the selection accounts for only part of the full prediction."];
  if (warnings.length) return ["doubt", "With care: the selection accounts for the prediction, but see the warnings."];
  return ["good", "The selection accounts for the full prediction."];
}

function reasons({ metrics, target }, { divergence, warnings }, own) {
  const { masked, rows, findings, divergence_90 } = metrics;
  const verb = target.imitates_model ? "agreed with the model it stands in for" : "were right";
  const record =
    target.task === "regression"
      ? `explained ${percent(Math.max(0, masked.r2))} of the variation`
      : `${verb} ${percent(masked.accuracy)} of the time`;
  const gap = `The divergence between the two is ${divergence.toFixed(3)}. Zero is perfect, and nine test cases in ten were under ${divergence_90.toFixed(3)}.`;
  return [
    ...(own?.warnings ?? warnings).map(({ feature, message }) => (feature ? `${feature}: ${message}` : message)),
    ...(own ? [] : [gap]),
    `On ${rows.toLocaleString("en")} test cases, predictions from the model's selections ${record}.`,
    ...findings.map(({ message }) => message),
    "Selected means enough to predict from. It does not mean the cause.",
  ];
}
