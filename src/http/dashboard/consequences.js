// What a drain will do to the lists, from answers that were asked for with its dialog.

import { h } from "./dom.js";
import { firstOf } from "./outcomes.js";
import { name, quiet } from "./parts.js";
import { answerTo } from "./questions.js";
import { count, joined } from "./words.js";

/** @param {string} text */
const warning = (text) => h("p", { "data-tone": "warn" }, name(text));

/** @param {string[]} apps */
const named = (apps) => firstOf(apps.slice(0, 3), apps.length);

/** @param {State} state @param {Named} address @param {Preview} preview */
function ofAddress(state, { address }, preview) {
  const rows = answerTo(state, "asked")?.reply?.instances;
  const row = rows?.find((one) => one.address === address);
  if (!rows) return quiet("Checking the app's list…");
  if (!row) return warning("This address has left.");
  if (!row.listed) return quiet("It is off the list already.");
  if (preview.emptied_apps.length > 0)
    return warning("Schedulers get only this address of the app. Without it, they have none.");
  if (preview.apps_left_with_dead.length > 0)
    return warning("No instance is serving at any other address of this manual list.");
  return quiet("Schedulers will send its share to the others.");
}

/** @param {Preview} preview */
function ofHost({ addresses, emptied_apps: emptied, apps_left_with_dead: dead }) {
  if (addresses === 0) return warning("No address is on this host.");
  const troubles = joined(
    [
      emptied.length > 0 && `This leaves ${named(emptied)} with no address to send jobs to.`,
      dead.length > 0 && `No instance is serving at any other address on the manual list of ${named(dead)}.`,
    ],
    " ",
  );
  return troubles
    ? warning(troubles)
    : quiet(`It has ${count(addresses, "address")}, and each of their apps has others.`);
}

/** @param {State} state @param {Change} change */
export function consequence(state, { address, host }) {
  if (!address && !host) return false;
  const answer = answerTo(state, "preview");
  if (!answer) return quiet("Checking the lists…");
  if (answer.failure?.code === "INVALID_ARGUMENT") return warning(`The ${answer.failure.message}.`);
  if (!answer.reply || answer.failure || answer.stale)
    return warning("It is not known whether this takes an app's last address.");
  return address ? ofAddress(state, address, answer.reply) : ofHost(answer.reply);
}
