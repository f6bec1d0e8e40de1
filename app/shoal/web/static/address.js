// The user's selection, which is kept in the URL fragment so that a view can be shared.
// Without `seq`, the page shows the live clusters.

const INTEGER = /^\d{1,15}$/;
const PATTERNS = new Map([["seq", INTEGER], ["cluster", INTEGER], ["axes", /^1$/], ["sort", /^(size|growth)$/]]);

function parseFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const invalidEntries = [...parameters].filter(([name, value]) => PATTERNS.get(name)?.test(value) === false);
  for (const [name] of invalidEntries) parameters.delete(name);
  return { parameters, invalidEntries };
}

export const getSelection = () => parseFragment().parameters;

export const getAddressErrors = () =>
  parseFragment().invalidEntries.map(([name, value]) => `The address has an invalid ${name}, "${value}", which is ignored.`);

// A null value removes its parameter. With `isNewEntry`, the browser's Back button reverts the change.
export function writeSelection(changes, isNewEntry) {
  const selection = getSelection();
  const previous = String(selection);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) selection.delete(name);
    else selection.set(name, value);
  }
  history[isNewEntry && String(selection) !== previous ? "pushState" : "replaceState"](null, "", `#${selection}`);
}

// Names the model in the address, so that the page stays on it when other models start.
export function pinModel(model) {
  if (getSelection().has("model")) return;
  const fragment = [new URLSearchParams({ model }), location.hash.slice(1)].filter(Boolean).join("&");
  history.replaceState(null, "", `#${fragment}`);
}
