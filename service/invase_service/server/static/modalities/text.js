// A text, with its selected words coloured by their effects.

import { html } from "../html.js";
import { forPython, forShell } from "../quoting.js";
import { replacePlace } from "../state.js";
import { Note } from "../views/components.js";
import { direction, effect, isRegression, sentence } from "../format.js";

export const [noun, nouns, inFiles] = ["word", "words", true];
export const baseline = "With every word hidden";
export const predicts = (model) => model.target.name;
export const tooLarge = () => "This text is too long for the service.";
export const keepable = (names) => names.filter((name) => /^w(0|[1-9]\d*)$/.test(name));

const columnOf = (model) => model.features[0].name;
const textAt = (model, place) => new Map(place.values).get(columnOf(model)) ?? model.example[columnOf(model)];

export const placeOf = (model, [text]) => ({ values: [[columnOf(model), text]] });

export function read(model, place) {
  const text = textAt(model, place);
  const instance = { [columnOf(model)]: text };
  return {
    subject: place.from,
    question: instance,
    instance: () => instance,
    curl: (fields, command) => `${command} \\\n  -d ${forShell(JSON.stringify({ ...fields, instances: [instance] }))}`,
    python: [`${forPython(columnOf(model))}: ${forPython(text)}`],
  };
}

export function Editor({ model, place, explaining, explanation, isCurrent, used, toggle, effects, warnings }) {
  const { target } = model;
  const text = textAt(model, place);
  const [fieldError] = explaining.error?.fieldErrors.values() ?? [];
  // An earlier text's spans would fall on the wrong words.
  const spans = isCurrent ? Object.entries(explanation.spans).sort(([, a], [, b]) => a[0] - b[0]) : [];
  const strongest = Math.max(...[...effects.values()].map(Math.abs), Number.MIN_VALUE);
  // Spans count code points, and a string's own indices count an emoji twice.
  const points = [...text];
  const between = (start, end) => points.slice(start, end).join("");

  function word([name, [start, end]], at) {
    const size = effects.get(name);
    const said = `${between(start, end)}, ${effect(target, size)}`;
    return html`${between(at ? spans[at - 1][1][1] : 0, start)}<button key=${name} class=${direction(target, size)}
      style=${{ "--strength": Math.abs(size) / strongest }} aria-label=${said} title=${said} aria-pressed=${used.has(name)}
      onClick=${() => toggle(name)}>${between(start, end)}</button>`;
  }

  const origin = place.from ? `It began as ${place.from}.` : place.values ? "" : "This text is generated from common words.";
  return html`
    <p class="quiet"><label for="text">${origin} Type or paste a text of your own.</label></p>
    <textarea id="text" dir="auto" rows="5" value=${text}
      onInput=${(event) => replacePlace({ ...placeOf(model, [event.target.value]), keep: null })} />
    ${fieldError && html`<${Note} tone="bad">${sentence(fieldError)}<//>`}
    ${warnings.filter(({ feature }) => feature).map(({ message }) => html`<${Note} tone="doubt">${message}<//>`)}
    <p class="passage" dir="auto">${spans.map(word)}${between(spans.at(-1)?.[1][1] ?? 0)}</p>
    ${explanation && html`
      <p class="legend">
        <span class="raises">${isRegression(target) ? `Raises ${target.name}` : `Supports ${String(explanation.reasons.toward)}`}</span>
        <span class="lowers">${isRegression(target) ? "Lowers it" : "Opposes it"}</span>
      </p>
      <p class="quiet">The stronger its colour, the larger a word's effect. Press a word to see the prediction without it.</p>`}`;
}
