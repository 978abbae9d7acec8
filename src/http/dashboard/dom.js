// Describes elements, and brings the document in line with a description. Text is only ever set as text.

const SVG = new Set(["svg", "path"]);
/** What each element was last given. @type {WeakMap<Node, Shape>} */
const shapes = new WeakMap();

/** A `key` keeps an element, and so its focus, while its neighbours come and go.
 * @param {string} tag @param {Record<string, unknown>} props @param {Child[]} children @returns {Shape} */
export function h(tag, props, ...children) {
  /** @param {Child} child @returns {(Shape | string)[]} */
  const flat = (child) => (Array.isArray(child) ? child.flatMap(flat) : child ? [child] : []);
  return { tag, props, children: flat(children) };
}

/** @param {Shape | string | undefined} shape */
const identity = (shape) =>
  typeof shape === "object" ? `${shape.tag} ${shape.props.key ?? shape.props.id ?? ""}` : "text";

/** @param {Element} element @param {Shape} shape */
function patchElement(element, shape) {
  const old = shapes.get(element)?.props ?? {};
  shapes.set(element, shape);
  patch(element, shape.children);
  for (const name of Object.keys({ ...old, ...shape.props })) {
    const value = shape.props[name];
    if (name.startsWith("on") || name === "defaultValue" || (name === "value" && shape.tag !== "option")) {
      if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? null);
    } else if (value !== old[name] && name !== "key") {
      if (value === undefined || value === false) element.removeAttribute(name);
      else element.setAttribute(name, String(value));
    }
  }
}

/** @param {Element} parent @param {(Shape | string)[]} children */
export function patch(parent, children) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const name = node instanceof Text || shapes.has(node) ? identity(shapes.get(node)) : "foreign";
    spare.set(name, [...(spare.get(name) ?? []), node]);
  }
  const nodes = children.map((child) => {
    const known = spare.get(identity(child))?.shift();
    if (known || typeof child === "string") return known ?? new Text();
    return SVG.has(child.tag)
      ? document.createElementNS("http://www.w3.org/2000/svg", child.tag)
      : document.createElement(child.tag);
  });
  // Moving an element takes its focus away, so the unwanted go first, and the rest stay where they are.
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    const child = children[index];
    if (typeof child !== "string") patchElement(/** @type {Element} */ (node), child);
    else if (node.textContent !== child) node.textContent = child;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  });
}
