// Whatever is put into an html`...` template enters the page as text, and never as markup.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export const html = htm.bind(h);
