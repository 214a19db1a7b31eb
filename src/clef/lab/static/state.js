// Every question on the page, as one plain object. It is kept in this tab's session storage, so
// that it survives a reload and puts no id into an address or the history.

const KEY = "clef-lab";

function restored() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY));
  } catch {
    return null; // storage is switched off
  }
}

/** The `tab` that is open, and by each source's path, its open `view` and each view's question. */
export const state = restored() ?? { tab: null, sources: {} };

export function save() {
  try {
    sessionStorage.setItem(KEY, JSON.stringify(state));
  } catch {
    // The page works without it, until a reload.
  }
}
