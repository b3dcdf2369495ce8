// A text, with its selected words coloured by their effects. Any word can be taken out.

import { NO_TRIAL } from "../address.js";
import { moveByArrows } from "../focus.js";
import { html } from "../html.js";
import { forPython, forShell } from "../quoting.js";
import { replacePlace } from "../state.js";
import { Note } from "../views/components.js";
import { count, direction, effect, isRegression, sentence } from "../format.js";

// A model reads 1,000 words. This leaves room for markup, which it skips.
const MAX_PRESSABLE = 2000;
const WORD = /[\p{L}\p{N}\p{So}\p{Sc}]/u;
const segmenter = new Intl.Segmenter("en", { granularity: "word" });

export const [noun, nouns, inFiles] = ["word", "words", true];
export const baseline = "With every word hidden";
export const emptyMessage = "There are no words to explain yet. Type or paste a text under “The instance”.";
export const predicts = (model) => model.target.name;
export const tooLarge = () => "This text is too long for the service.";

const columnOf = (model) => model.features[0].name;
// The model's example is a list of common words, which is no text to start from.
const textAt = (model, place) => new Map(place.values).get(columnOf(model)) ?? "";

export const placeOf = (model, [text]) => ({ values: [[columnOf(model), text]] });

export function read(model, place, text = textAt(model, place)) {
  const instance = { [columnOf(model)]: text };
  return {
    subject: place.from,
    question: instance,
    instance: text && (() => instance),
    curl: (fields, command) => `${command} \\\n  -d ${forShell(JSON.stringify({ ...fields, instances: [instance] }))}`,
    python: [`${forPython(columnOf(model))}: ${forPython(text)}`],
  };
}

// The words are deleted, and not masked: a model would still know that a masked word was there.
export function trial(model, place) {
  const { without } = place;
  if (!without?.length) return null;
  const points = [...textAt(model, place)];
  const words = without.length > 1 ? count(without.length, noun) : `“${points.slice(...without[0]).join("")}”`;
  for (const [start, end] of without) points.fill("", start, end).fill(" ", start, start + 1);
  return { input: read(model, place, points.join("")), title: `Without ${words}`, undo: "Put the words back" };
}

// Each word's start and end, and its name if it is selected. The service gives only those that are.
function wordsOf(points, spans) {
  const selected = Object.entries(spans).map(([name, [start, end]]) => ({ name, start, end }));
  const unselected = [...points];
  for (const { start, end } of selected) unselected.fill(" ", start, end);
  const others = [];
  let start = 0;
  for (const { segment } of segmenter.segment(unselected.join(""))) {
    const end = start + [...segment].length;
    if (WORD.test(segment) && others.push({ start, end }) === MAX_PRESSABLE) break;
    start = end;
  }
  return [...selected, ...others].sort((a, b) => a.start - b.start);
}

export function Editor({ model, place, explaining, explanation, isCurrent, effects, warnings }) {
  const { target } = model;
  const text = textAt(model, place);
  const [fieldError] = explaining?.error?.fieldErrors.values() ?? [];
  // Spans count code points, and a string's own indices count an emoji twice.
  const points = [...text];
  const between = (start, end) => points.slice(start, end).join("");
  // An earlier text's spans would fall on the wrong words.
  const words = isCurrent ? wordsOf(points, explanation.spans) : [];
  const strongest = Math.max(...[...effects.values()].map(Math.abs), Number.MIN_VALUE);
  const without = place.without ?? [];

  function word({ name, start, end }, at) {
    const size = effects.get(name);
    const said = name && `${between(start, end)}, ${effect(target, size)}`;
    const isOut = without.some(([first]) => first === start);
    const toggle = () => replacePlace({ without: isOut ? without.filter(([first]) => first !== start) : [...without, [start, end]] });
    return html`${between(words[at - 1]?.end ?? 0, start)}<button key=${start} class=${name && `selected ${direction(target, size)}`}
      style=${name && { "--strength": Math.abs(size ?? 0) / strongest }} aria-label=${said} title=${said} aria-pressed=${isOut}
      tabindex=${at ? -1 : 0} onClick=${toggle}>${between(start, end)}</button>`;
  }

  return html`
    <p class="quiet"><label for="text">${place.from && `It began as ${place.from}. `}Type or paste a text of your own.</label></p>
    <textarea id="text" dir="auto" rows="5" value=${text} placeholder="A text like those in the column “${columnOf(model)}”, which the model learnt from"
      onInput=${(event) => replacePlace({ ...placeOf(model, [event.target.value]), ...NO_TRIAL })} />
    ${fieldError && html`<${Note} tone="bad">${sentence(fieldError)}<//>`}
    ${warnings.filter(({ feature }) => feature).map(({ message }) => html`<${Note} tone="doubt">${message}<//>`)}
    ${explanation && html`
      <p class="passage" dir="auto" role="toolbar" aria-label="Words to take out" onKeyDown=${moveByArrows}>
        ${words.map(word)}${between(words.at(-1)?.end ?? 0)}
      </p>
      <p class="legend">
        <span class="raises">${isRegression(target) ? `Raises ${target.name}` : `Supports ${String(explanation.reasons.toward)}`}</span>
        <span class="lowers">${isRegression(target) ? "Lowers it" : "Opposes it"}</span>
      </p>
      <p class="quiet">
        The stronger its colour, the larger a word's effect. Press any word to see the prediction for the text without it. The arrow keys move between words.
      </p>`}`;
}
