// A row of a table: a form with a field for each feature.

import { NO_TRIAL } from "../address.js";
import { html } from "../html.js";
import { forPython, forShell } from "../quoting.js";
import { replacePlace, change, navigate } from "../state.js";
import { count, direction, effect, sentence, titleOf } from "../format.js";

// With more features, only those that matter to this instance are listed at first.
const FEW_FEATURES = 20;
// With more categories, or for a text, the field takes typing and suggests the commonest.
const MAX_CHOICES = 500;
const EXAMPLES = { date: "2024-03-05", time: "14:05", duration: "1h 30m" };

export const [noun, nouns, inFiles] = ["feature", "features", true];
export const baseline = "The average instance";
export const predicts = (model) => model.target.name;
export const tooLarge = () => "These values are too long for the service.";

export function read(model, place) {
  const texts = textsAt(model, place);
  const instance = Object.fromEntries(model.features.map((feature) => [feature.name, requestValue(feature, texts.get(feature.name))]));
  return {
    subject: place.from,
    question: instance,
    instance: () => instance,
    curl: (fields, command) => `${command} \\\n  -d ${forShell(JSON.stringify({ ...fields, instances: [instance] }))}`,
    python: Object.entries(instance).map(([name, value]) => `${forPython(name)}: ${forPython(value)}`),
  };
}

// The place of an instance that has these values, in the model's order.
export const placeOf = (model, values) => ({ values: model.features.map(({ name }, at) => [name, String(values[at] ?? "")]) });

export const withValues = (place, pairs) => ({ values: [...new Map([...(place.values ?? []), ...pairs])] });

const textsAt = (model, place) =>
  new Map([...model.features.map(({ name }) => [name, String(model.example[name] ?? "")]), ...(place.values ?? [])]);

function requestValue({ kind }, typed) {
  const text = typed.trim();
  if (!text) return null;
  // Anything but a plain number goes as text, for the service to read or reject.
  return kind === "number" && String(Number(text)) === text && isFinite(text) ? Number(text) : text;
}

export function Editor({ model, place, state, explaining, explanation, used, toggle, effects, warnings }) {
  const texts = textsAt(model, place);
  const fieldErrors = fieldErrorsOf(model, explaining.error);
  const selected = new Set(explanation?.selected_features);
  const isMany = model.features.length > FEW_FEATURES;
  const notable = new Set([...selected, ...used, ...state.touched, ...warnings.map(({ feature }) => feature)]);
  const wanted = state.find.trim().toLowerCase();
  const isListed = (feature) =>
    fieldErrors.has(feature.name) ||
    (wanted ? `${feature.name} ${titleOf(feature)}`.toLowerCase().includes(wanted) : !isMany || state.allFeatures || notable.has(feature.name));
  const listed = [...model.features.entries()].filter(([, feature]) => isListed(feature));

  const edit = (name, text) => replacePlace(withValues(place, [[name, text]]), { touched: [...new Set(state.touched).add(name)] });
  const origin = place.from ? `It began as ${place.from}.` : place.values ? "" : "This is a synthetic, typical instance.";

  return html`
    <p class="quiet">
      ${origin} Change a value, or leave it empty if it is missing. The model selected the highlighted features. Tick others
      to try a selection of your own.
    </p>
    ${isMany && html`
      <input class="find" type="search" aria-label="Find a feature" placeholder="Find among ${count(model.features.length, noun)}"
        value=${state.find} onInput=${(event) => change({ find: event.target.value })} />`}
    <div class="fields">
      ${listed.map(([at, feature]) => {
        const { name } = feature;
        const remarks = warnings.filter((warning) => warning.feature === name).map(({ message }) => message);
        return html`
          <div key=${name} class="field ${selected.has(name) ? "selected" : ""}">
            <input type="checkbox" aria-label="Use ${titleOf(feature)}" checked=${used.has(name)} disabled=${!explanation}
              onChange=${() => toggle(name)} />
            <label for="value-${at}">${breakable(titleOf(feature))}</label>
            <${Value} feature=${feature} text=${texts.get(name)} id="value-${at}" aria-describedby="remark-${at}"
              aria-invalid=${fieldErrors.has(name)} onInput=${(event) => edit(name, event.target.value)} />
            <span class="effect fades ${direction(model.target, effects.get(name))}">${effects.has(name) && effect(model.target, effects.get(name))}</span>
            <p id="remark-${at}" class="remark ${fieldErrors.has(name) ? "bad" : "doubt"}">
              ${fieldErrors.has(name) ? sentence(fieldErrors.get(name)) : remarks.join(" ") || null}
            </p>
          </div>`;
      })}
      ${wanted && !listed.length && html`<p class="quiet">No feature has that in its name.</p>`}
    </div>
    <p class="actions">
      ${isMany && !wanted && html`
        <button onClick=${() => change({ allFeatures: !state.allFeatures })}>
          ${state.allFeatures ? "Show only those that matter" : `Show all ${count(model.features.length, noun)}`}
        </button>`}
      ${place.values && html`<button onClick=${() => navigate({ ...NO_TRIAL, values: null, from: null })}>Start from the typical instance</button>`}
    </p>`;
}

// A name too long for its line breaks between its words, in snake_case or in CamelCase.
const breakable = (name) => name.split(/(?<=_)|(?<=\p{Ll})(?=\p{Lu})/u).map((part) => html`${part}<wbr />`);

// An error gives a name with its line breaks and other unprintable characters replaced.
function fieldErrorsOf(model, error) {
  const asGiven = (name) => name.replace(/(?! )[\p{C}\p{Z}]/gu, "\ufffd");
  return new Map(model.features.map(({ name }) => [name, error?.fieldErrors.get(asGiven(name))]).filter(([, detail]) => detail));
}

function Value({ feature: { kind, categories, special }, text, ...field }) {
  if (categories && kind !== "text" && categories.length <= MAX_CHOICES) {
    const choices = categories.toSorted(new Intl.Collator("en", { numeric: true }).compare);
    return html`
      <select ...${field} value=${text}>
        ${[...new Set([...choices, text, ""])].map((choice) => html`<option key=${choice} value=${choice}>${choice || "(missing)"}</option>`)}
      </select>`;
  }
  const suggested = categories?.slice(0, MAX_CHOICES).map((value) => ({ value })) ?? (kind === "number" ? special : []);
  const list = suggested.length ? `${field.id}-choices` : null;
  return html`
    <input type="text" ...${field} value=${text} list=${list} autocomplete="off"
      placeholder=${EXAMPLES[kind] ? `missing, or as ${EXAMPLES[kind]}` : "missing"} />
    ${list && html`<datalist id=${list}>${suggested.map(({ value, text }) => html`<option value=${value} label=${text} />`)}</datalist>`}`;
}
