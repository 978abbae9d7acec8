// Starts the dashboard: it shows the state whenever that changes, and keeps it current.

import { question } from "./dialog.js";
import { patch } from "./dom.js";
import { page } from "./page.js";
import { placeOf } from "./place.js";
import { poll } from "./polling.js";
import { onChange, state, update } from "./state.js";

const root = /** @type {HTMLElement} */ (document.getElementById("page"));
const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("dialog"));

onChange(() => {
  patch(root, page(state));
  if (!state.asking) dialog.close();
  patch(dialog, state.asking ? [question(state, state.asking)] : []);
  if (state.asking && !dialog.open) dialog.showModal();
});

dialog.oncancel = () => update({ asking: null });
// The second click of a double click lands beside the dialog, and must not take the focus from its field.
dialog.onmousedown = (press) => press.target !== dialog;

window.onhashchange = () => {
  // This spares a keyboard the way through the rest of the apps, and a phone the scrolling.
  const fromTheSide = document.activeElement?.matches("#side a");
  update({ place: placeOf(location.hash), asking: null });
  poll();
  if (fromTheSide) document.getElementById("subject")?.focus();
};

// Typing changes a question with every key, and this pace gathers those.
setInterval(poll, 200);
// What is shown also depends on how long ago the server answered.
setInterval(() => update({}), 1000);
update({});
poll();
