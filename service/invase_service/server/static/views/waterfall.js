// The reasons as steps, from the average prediction to this instance's.

import { html } from "../html.js";
import { change } from "../state.js";
import { count, direction, effect, isRegression, level, titleNamed } from "../format.js";

const REASONS_SHOWN = 8;

export function Waterfall({ model, modality, state, explanation: { reasons } }) {
  const { target } = model;
  const { base, items, withheld, rest, toward } = reasons;
  const isFolded = items.length > REASONS_SHOWN + 1 && !state.allReasons;
  const smaller = isFolded ? items.slice(REASONS_SHOWN) : [];
  const unfold = html`<button class="link" onClick=${() => change({ allReasons: true })}>${count(smaller.length, "smaller reason")}</button>`;
  const steps = [
    ...(isFolded ? items.slice(0, REASONS_SHOWN) : items),
    isFolded && { text: unfold, effect: smaller.reduce((sum, item) => sum + item.effect, 0), isSum: true },
    withheld && { text: "Reasons that are not shown", effect: withheld, isSum: true },
    (reasons.attribution !== "shap" || rest) && { text: `All other ${modality.nouns}`, effect: rest, isSum: true },
  ].filter(Boolean);

  const levels = [base];
  for (const step of steps) levels.push(levels.at(-1) + step.effect);
  const [least, most] = [Math.min(...levels), Math.max(...levels)];
  // A probability is drawn on its whole scale, and a number on the stretch that the steps cover.
  const [low, high] = isRegression(target) ? [least, most] : [Math.min(0, least), Math.max(1, most)];
  const at = (value) => `${(100 * (value - low)) / (high - low || 1)}%`;

  const end = (text, value) => html`
    <li class="end">
      <span>${text}</span>
      <span class="track"><i class="dot" style=${{ left: at(value) }} /></span>
      <span class="size">${level(target, value)}</span>
    </li>`;
  const step = ({ text, effect: size, members, isSum }, index) => {
    const [from, to] = levels.slice(index, index + 2);
    return html`
      <li class=${isSum ? "sum" : "reason"}>
        <span>${text}${members && html`<small>${members.map((name) => titleNamed(model, name)).join(", ")}</small>`}</span>
        <span class="track" style=${{ "--from": at(from), "--to": at(to) }}>
          <i class="bar ${direction(target, size)}" style=${{ left: at(Math.min(from, to)), width: at(low + Math.abs(size)) }} />
        </span>
        <span class="size ${direction(target, size)}">${effect(target, size)}</span>
      </li>`;
  };
  return html`
    <p class="quiet">
      ${isRegression(target) ? `How each ${modality.noun} moves ${target.name}.` : html`How each ${modality.noun} moves the probability of <b>${String(toward)}</b>, in points.`}
    </p>
    <ol class="waterfall">${end(reasons.exact ? "Base value" : modality.baseline, base)}${steps.map(step)}${end("This instance", levels.at(-1))}</ol>`;
}
