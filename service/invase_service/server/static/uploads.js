// The user's files. An address holds only a file's id. The file itself stays in this tab.

import { RequestError } from "./api.js";
import { loadItem, storeItem } from "./storage.js";

// A tab can store about five million characters, and base64 takes four for three bytes.
const MAX_BYTES_STORED = 3_500_000;

const files = new Map();
const urls = new WeakMap();

// Gives the id. The latest file of each `purpose` outlasts a reload, if it is small enough.
export function takeUpload(purpose, file) {
  const id = Math.random().toString(36).slice(2, 10);
  files.set(id, file);
  if (file.size <= MAX_BYTES_STORED) {
    const store = (content) => storeItem(purpose, { id, name: file.name, type: file.type, content });
    // A file that cannot be read is reported when it is sent.
    base64Of(file).then(store, () => {});
  }
  return id;
}

export function upload(purpose, id) {
  if (id && !files.has(id)) {
    const stored = loadItem(purpose);
    const bytes = stored?.id === id && Uint8Array.from(atob(stored.content), (byte) => byte.charCodeAt(0));
    files.set(id, bytes ? new File([bytes], stored.name, { type: stored.type }) : null);
  }
  return files.get(id) ?? null;
}

export function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",").at(-1));
    reader.onerror = () => reject(new RequestError(`${file.name} cannot be read. Choose it again.`));
    reader.readAsDataURL(file);
  });
}

export function urlOf(blob) {
  if (!urls.has(blob)) urls.set(blob, URL.createObjectURL(blob));
  return urls.get(blob);
}

export const save = (blob, name) => Object.assign(document.createElement("a"), { href: urlOf(blob), download: name }).click();
