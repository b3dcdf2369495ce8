// Session storage, which lasts as long as the browser tab. Services behind different prefixes share nothing.

const named = (name) => `invase ${location.pathname} ${name}`;

export function loadItem(name) {
  try {
    return JSON.parse(sessionStorage.getItem(named(name)));
  } catch {
    return null;
  }
}

export function storeItem(name, value) {
  try {
    sessionStorage.setItem(named(name), JSON.stringify(value));
  } catch {
    // Storage is full or switched off. The page still works, and asks again after a reload.
  }
}
