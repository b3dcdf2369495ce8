// Where the keyboard's focus goes.

const ARROWS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

// If `draw` removes the focused control, its section takes the focus, or else the main part of the page.
export function keepingFocus(draw) {
  const focused = document.activeElement;
  const section = focused?.closest("section");
  draw();
  if (focused === document.body || document.activeElement !== document.body) return;
  const heir = section?.isConnected ? section : document.querySelector("main");
  Object.assign(heir, { tabIndex: -1 }).focus({ preventScroll: true });
}

// A `ref` for a field that takes the focus whenever it appears. `autofocus` works only once in a page.
export const takeFocus = (field) => void field?.focus();

// A key handler for a group of many buttons, of which only the first is a tab stop.
export function moveByArrows(event) {
  if (!ARROWS[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  buttons[buttons.indexOf(event.target) + ARROWS[event.key]]?.focus();
}
