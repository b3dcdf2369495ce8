// The page's navigation state (its `place`), stored in the URL's fragment, which browsers never send to a server.

const TEXTS = [
  "model",
  "version", // Without it, the service's default.
  "view", // "file" or "report". Without it, the instance.
  "toward", // The class that the instance's reasons are about.
  "attribution", // Without it, the model's default.
  "goal", // For counterfactuals: a class, or a number that `bound` is about.
  "bound",
  "from", // The row of a file that the instance began as.
  "image", // The id of an upload, as is `file`.
  "file",
  "fileToward",
  "direction",
  "group",
  "sort",
];
const isText = (value) => typeof value === "string";
const LISTS = {
  // Pairs of a name and what was typed, where that is not the model's example.
  values: (pair) => Array.isArray(pair) && pair.length === 2 && pair.every(isText),
  // The user's own selection.
  keep: isText,
  // Where each word that was taken out of a text starts and ends.
  without: (span) => Array.isArray(span) && span.length === 2 && span.every(Number.isInteger),
  // The features that a counterfactual may not change.
  locked: isText,
};

// The part of a place that ends a trial. See modalities/index.js.
export const NO_TRIAL = { keep: null, without: null };

export function placeAt(fragment) {
  const fields = new URLSearchParams(fragment.slice(1));
  const texts = TEXTS.map((name) => [name, fields.get(name)]);
  const lists = Object.entries(LISTS).map(([name, fits]) => [name, listIn(fields.get(name), fits)]);
  return Object.fromEntries([...texts, ...lists]);
}

export function addressOf(place) {
  const given = Object.entries(place).filter(([, value]) => value !== null);
  return `#${new URLSearchParams(given.map(([name, value]) => [name, isText(value) ? value : JSON.stringify(value)]))}`;
}

function listIn(text, fits) {
  try {
    return JSON.parse(text).filter(fits);
  } catch {
    return null;
  }
}
