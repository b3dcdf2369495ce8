// The form of a table model: one line for each feature.

import { byId, element, quantity, shareBar } from "./dom.js";

const SUGGESTIONS = 200;
const FEW_FEATURES = 15;

export function tableInput(model, onEdit, onToggle) {
  const lines = new Map(model.features.map((feature, index) => [feature.name, line(feature, index)]));
  byId("features").replaceChildren(...[...lines.values()].map(({ row }) => row));
  byId("finder").hidden = lines.size <= FEW_FEATURES;
  byId("find").value = "";
  byId("only-selected").checked = lines.size > 4 * FEW_FEATURES;
  byId("find").oninput = byId("only-selected").onchange = filter;

  function line(feature, index) {
    const { name, categories, range, kind } = feature;
    const id = `feature-${index}`;
    const value = element("input", { id, type: "text", value: model.example[name], placeholder: "missing", oninput: onEdit });
    const use = element("input", { type: "checkbox", ariaLabel: `Use ${name}`, onchange: () => onToggle(name) });
    const error = element("span", { id: `${id}-error`, className: "error" });
    const [chance, effect] = [shareBar(0), element("span")];
    const row = element("div", { className: "feature" }, use, element("label", { htmlFor: id }, name), value, chance, effect, error);
    value.setAttribute("aria-describedby", error.id);
    if (kind === "number") value.title = `Training saw ${quantity(range[0])} to ${quantity(range[1])}`;
    if (categories) {
      const options = categories.slice(0, SUGGESTIONS).map((category) => new Option(category));
      row.append(element("datalist", { id: `${id}-list` }, ...options));
      value.setAttribute("list", `${id}-list`);
    }
    return { row, use, value, chance, effect, error, kind };
  }

  function filter() {
    const wanted = byId("find").value.toLowerCase();
    const onlySelected = byId("only-selected").checked && !wanted;
    for (const [name, { row, use, error }] of lines) {
      const matters = use.checked || row.matches(".selected");
      const shown = onlySelected ? matters : name.toLowerCase().includes(wanted);
      row.hidden = !(shown || error.textContent || row.contains(document.activeElement));
    }
  }

  function typed({ value, kind }) {
    const text = value.value.trim();
    if (!text) return null;
    // Anything but a plain number goes as text, for the service to read or refuse.
    return kind === "number" && String(Number(text)) === text && isFinite(text) ? Number(text) : text;
  }

  return {
    instance: () => Object.fromEntries([...lines].map(([name, parts]) => [name, typed(parts)])),

    show(explanation, used, describeEffect) {
      const selected = new Set(explanation.selected_features);
      for (const [name, parts] of lines) {
        parts.row.classList.toggle("selected", selected.has(name));
        parts.use.checked = used.has(name);
        parts.chance.replaceChildren(...shareBar(explanation.selection_probabilities[name]).childNodes);
        parts.effect.textContent = selected.has(name) ? describeEffect(explanation.contributions[name]) : "";
      }
      filter();
    },

    showFaults(faults) {
      for (const [name, { error, value }] of lines) {
        error.textContent = faults.find((fault) => fault.feature === name)?.detail ?? "";
        value.ariaInvalid = Boolean(error.textContent);
      }
      if (faults.length) filter();
    },
  };
}
