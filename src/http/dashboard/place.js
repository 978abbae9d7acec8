// The place on show lives in the URL, so that links, a reload and the back button work.

/** @type {Place} */
export const HOME = {
  group: "",
  app: "",
  view: "",
  search: "",
  address: "",
  kind: "",
  at: "",
  trail: [],
  appsTrail: [],
};

/** @param {string} hash @returns {Place} */
export function placeOf(hash) {
  const query = new URLSearchParams(hash.slice(1));
  const [group, app, view, search, address, kind, at] = ["group", "app", "view", "search", "address", "kind", "at"].map(
    (name) => query.get(name) ?? "",
  );
  const trail = query.getAll("trail");
  const appsTrail = query.getAll("appsTrail");
  return { group: group.trim().toUpperCase(), app: app.trim(), view, search, address, kind, at, trail, appsTrail };
}

/** @param {Partial<Place>} place */
export function link(place) {
  const pairs = Object.entries(place).flatMap(([name, value]) => [value].flat().map((text) => [name, text]));
  return `#${new URLSearchParams(pairs.filter(([, text]) => text))}`;
}
