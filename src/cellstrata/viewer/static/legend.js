// A list of classes or of layers. Names come from files, so they are only ever set as text.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export class Legend {
  entries = new Map();
  hidden = new Set();
  current = null;

  // `options` has `amount`, which words a count, `keyPrefix`, `onToggle` and `onChoose`.
  constructor(id, options) {
    Object.assign(this, options, { list: document.getElementById(id) });
    document.getElementById(`new-${id}`).addEventListener("change", ({ target }) => {
      if (target.value.trim()) this.choose(target.value.trim());
      target.value = "";
      target.blur();
    });
  }

  colour(name) {
    return this.entries.get(name)?.colour ?? [200, 200, 200];
  }

  // Names stay once they are listed, so that each keeps its key.
  update(entries) {
    for (const entry of this.entries.values()) entry.count = 0;
    for (const { name, amount, colour } of entries) this.entries.set(name, { count: amount, colour });
    this.current ??= entries[0]?.name;
    this.draw();
  }

  choose(name) {
    if (name === undefined) return;
    if (!this.entries.has(name)) this.entries.set(name, { count: 0 });
    this.current = name;
    this.hidden.delete(name);
    this.draw();
    this.onToggle();
    this.onChoose(name);
  }

  chooseByKey(digit) {
    this.choose([...this.entries.keys()][digit - 1]);
  }

  draw() {
    const rows = [...this.entries].map(([name, { count }], index) => {
      const box = element("input", { type: "checkbox", checked: !this.hidden.has(name) });
      box.ariaLabel = `Show ${name}`;
      box.style.accentColor = `rgb(${this.colour(name).join(" ")})`;
      box.onchange = () => {
        this.hidden[box.checked ? "delete" : "add"](name);
        this.onToggle();
      };
      const button = element(
        "button",
        { title: name, ariaPressed: name === this.current, onclick: () => this.choose(name) },
        element("span", { className: "name" }, name),
        element("span", { className: "amount" }, this.amount(count)),
        element("kbd", { hidden: index > 8 }, `${this.keyPrefix}${index + 1}`),
      );
      return element("li", {}, box, button);
    });
    this.list.replaceChildren(...rows);
  }
}
