// Starts the dashboard: it shows the state whenever that changes, and keeps it current.

import { resumeWaits } from "./changes.js";
import { question } from "./dialog.js";
import { patch } from "./dom.js";
import { page } from "./page.js";
import { placeOf } from "./place.js";
import { poll } from "./polling.js";
import { onChange, state, update } from "./state.js";

const root = /** @type {HTMLElement} */ (document.getElementById("page"));
const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("dialog"));

/** The id of the element that is to get the focus once it is on show. */
let focusNext = state.place.at && "sought";

onChange(() => {
  const wasSigningIn = document.activeElement?.closest("#sign-in");
  patch(root, page(state));
  if (wasSigningIn && !wasSigningIn.isConnected) focusNext = "search";
  const next = focusNext && document.getElementById(focusNext);
  if (next) {
    focusNext = "";
    next.focus();
  }
  if (!state.asking) dialog.close();
  patch(dialog, state.asking ? [question(state, state.asking)] : []);
  if (state.asking && !dialog.open) dialog.showModal();
});

/** The browser scrolls what gets the focus clear of the footer, and the same is done when the footer grows. */
function keepFocusInSight() {
  const footer = /** @type {HTMLElement} */ (root.querySelector("footer"));
  document.documentElement.style.scrollPaddingBottom = `${footer.offsetHeight + 8}px`;
  if (document.activeElement?.matches("main :focus-visible"))
    document.activeElement.scrollIntoView({ block: "nearest" });
}

dialog.oncancel = () => update({ asking: null });
// The second click of a double click lands beside the dialog, and must not take the focus from its field.
dialog.onmousedown = (press) => press.target !== dialog;

window.onhashchange = () => {
  const place = placeOf(location.hash);
  const isByLink = document.activeElement?.matches("#side a, #instances a, .events a, #found-apps a");
  const isNewPage = place.trail.length !== state.place.trail.length;
  // This spares a keyboard the way through the rest of the apps, and a phone the scrolling.
  focusNext = isByLink || isNewPage ? "subject" : "";
  if (place.at && place.trail.length === 0) focusNext = "sought";
  update({ place, asking: null, held: null });
  poll();
};

// Typing changes a question with every key, and this pace gathers those.
setInterval(poll, 200);
// What is shown also depends on how long ago the server answered.
setInterval(() => update({}), 1000);
update({});
new ResizeObserver(keepFocusInSight).observe(/** @type {HTMLElement} */ (root.querySelector("footer")));
resumeWaits();
poll();
