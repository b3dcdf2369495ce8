// Users' text only ever enters the page as text nodes, made here.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const percent = (share) => `${Math.round(100 * share)}%`;

export function quantity(value) {
  const size = Math.abs(value);
  const notation = size >= 1e12 || (size > 0 && size < 1e-4) ? "scientific" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits: 4, notation });
}

export function shareBar(share) {
  const bar = element("progress", { value: share, ariaHidden: "true" });
  return element("span", { className: "share" }, bar, percent(share));
}
