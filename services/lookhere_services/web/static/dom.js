// Views return trees made by `h`, and `patch` makes the document match them. Elements are kept
// where they can be, and with them the focus. A string is always text, never markup.

const SVG = "http://www.w3.org/2000/svg";
const LIVE_PROPERTIES = new Set(["value", "checked"]);
const drawn = new WeakMap();

// `name` is a tag with its classes, as in "p.note". A child that is false or null draws nothing.
export function h(name, props, ...children) {
  const [tag, ...classes] = name.split(".");
  const { key, ...rest } = props ?? {};
  const className = [...classes, rest.class].flat().filter(Boolean).join(" ");
  return { tag, key: key ?? rest.id, props: { ...rest, class: className || null }, children };
}

export function patch(parent, children) {
  const wanted = keyed(children, "");
  const keys = new Set(wanted.map(({ key }) => key));
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key;
    if (keys.has(key)) kept.set(key, node);
    else node.remove();
  }
  wanted.forEach(({ key, child }, index) => {
    const node = kept.get(key) ?? create(parent, child);
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index]);
    if (child.tag) {
      patch(node, child.children);
      setProps(node, child.props, drawn.get(node)?.props ?? {});
    } else if (node.data !== String(child)) {
      node.data = child;
    }
    drawn.set(node, { key, props: child.props });
  });
}

// A child with no key of its own is known by its place, counting those that draw nothing.
function keyed(children, path) {
  return children.flatMap((child, index) => {
    if (Array.isArray(child)) return keyed(child, `${path}${index}.`);
    if (!child && child !== 0) return [];
    return { child, key: `${child.tag} ${child.key ?? path + index}` };
  });
}

function create(parent, { tag }) {
  if (!tag) return new Text();
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function setProps(node, props, before) {
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    // A handler that happened to return false would cancel its event.
    if (name.startsWith("on")) node[name] = value && ((event) => void value(event));
    else if (LIVE_PROPERTIES.has(name) && node[name] !== value) node[name] = value;
    else if (LIVE_PROPERTIES.has(name) || value === before[name]) continue;
    else if (name.startsWith("--")) node.style.setProperty(name, value ?? "");
    else if (name.startsWith("aria-") && value != null) node.setAttribute(name, value);
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
}
