// An image, under a grid of patches that are coloured by their effects.

import { moveByArrows } from "../focus.js";
import { html } from "../html.js";
import { forPython, forShell } from "../quoting.js";
import { navigate } from "../state.js";
import { base64Of, takeUpload, upload, urlOf } from "../uploads.js";
import { Chooser, Note } from "../views/components.js";
import { direction, effect, sentence } from "../format.js";

// Base64 makes a file a third larger.
const FILE_PER_BODY = 3 / 4;

export const [noun, nouns, inFiles] = ["patch", "patches", false];
export const baseline = "With every patch hidden";
export const emptyMessage = "Choose an image to see what the model makes of it.";
export const predicts = () => "class";

export function tooLarge(limit) {
  const most = limit?.megabytes ? `, which takes up to ${(FILE_PER_BODY * limit.megabytes).toPrecision(2)} MB` : "";
  return `This image is too large for the service${most}. Choose a smaller copy of it.`;
}

export function read(model, place) {
  const file = upload("image", place.image);
  if (place.image && !file) return null;
  const name = file?.name ?? "image.jpg";
  return {
    subject: place.image,
    // A prediction for the placeholder would look confident and mean nothing.
    instance: file && (async () => ({ image: await base64Of(file) })),
    python: [`"image": open(${forPython(name)}, "rb").read()`],
    // An image is too long for an argument, so it is piped in between the two halves of the body.
    curl(fields, command) {
      const opening = JSON.stringify({ ...fields, instances: [{ image: "" }] }).slice(0, -'"}]}'.length);
      return `{ printf %s ${forShell(opening)}; base64 < ${forShell(name)} | tr -d '\\n'; printf '"}]}'; } |\n  ${command} -d @-`;
    },
  };
}

export function Editor({ model, place, input, explaining, explanation, used, toggle, effects }) {
  const file = upload("image", place.image);
  const take = (chosen) => navigate({ image: takeUpload("image", chosen), keep: null });
  const fieldError = explaining?.error?.fieldErrors.get("image");
  const strongest = Math.max(...[...effects.values()].map(Math.abs), Number.MIN_VALUE);

  function patch({ name }, at) {
    const size = used.has(name) ? effects.get(name) : undefined;
    const said = size === undefined ? `Patch ${name}` : `Patch ${name}, ${effect(model.target, size)}`;
    return html`
      <button key=${name} class=${direction(model.target, size)} style=${{ "--strength": Math.abs(size ?? 0) / strongest }}
        aria-label=${said} title=${said} aria-pressed=${used.has(name)} tabindex=${at ? -1 : 0} onClick=${() => toggle(name)}>
        ${size !== undefined && effect(model.target, size)}
      </button>`;
  }

  return html`
    <${Chooser} accept="image/jpeg,image/png,image/webp" label="Choose an image" chosen=${file?.name} take=${take}>
      ${!input && html`<${Note} tone="doubt">An image stays in the tab where it was chosen, and a large one only until a reload. Choose it again.<//>`}
      ${fieldError && html`<${Note} tone="bad">${sentence(fieldError)}<//>`}
      ${input && !fieldError && html`
        <figure class="image">
          <img src=${file ? urlOf(file) : `data:image/png;base64,${model.example.image}`} alt=${file?.name ?? "A placeholder"} />
          ${explanation && html`
            <div class="patches fades" role="toolbar" aria-label="Patches" style=${{ "--side": Math.sqrt(model.features.length) }} onKeyDown=${moveByArrows}>
              ${model.features.map(patch)}
            </div>`}
          ${!file && html`<figcaption>A placeholder, not a real instance</figcaption>`}
        </figure>`}
      ${explanation?.reasons && html`
        <p class="legend">
          <span class="raises">Supports ${String(explanation.reasons.toward)}</span>
          <span class="lowers">Opposes it</span>
        </p>`}
      ${explanation && html`
        <p class="quiet">
          Dark patches are hidden. ${explanation.reasons && "The others show their effects, in points. "}Press a patch to try a selection of your own.
          The arrow keys move between patches.
        </p>`}
    <//>`;
}
