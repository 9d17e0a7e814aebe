// Builds the lists and the controls. Whatever comes from a run goes into the page as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const shown = new Map();

// Rebuilds an element only when what it shows has changed, so that a click or an open menu lasts.
function rebuild(id, content, build) {
  const text = JSON.stringify(content);
  if (shown.get(id) !== text) byId(id).replaceChildren(...build());
  shown.set(id, text);
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const count = (number) => number.toLocaleString("en");

function stateOf(run) {
  if (run.problem) return "damaged";
  return run.state === "open" && (run.step_rate > 0 || run.silence < 10) ? "live" : run.state;
}

function factsOf(run) {
  const facts = run.state === "file" ? [] : [`${count(run.steps)} steps`];
  if (run.step_rate > 0) {
    facts.push(`${Number(run.step_rate.toPrecision(2))}/s`, `${size(run.byte_rate)}/s`);
  } else if (run.bytes !== undefined) facts.push(size(run.bytes));
  return facts.join(" · ");
}

// Shows the rows that pass the filter, each a button of a name and some remarks.
function list(id, rows, current, choose) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const kept = rows.filter((row) => row.key === current || row.name.toLowerCase().includes(wanted));
  rebuild(id, kept.map((row) => row.key), () =>
    kept.map((row) =>
      element(
        "button",
        { onclick: () => choose(row.key) },
        element("span", { className: row.style ?? "" }, row.name),
        ...row.remarks.map(() => element("small")),
      ),
    ),
  );
  kept.forEach((row, at) => {
    const button = byId(id).children[at];
    button.ariaCurrent = row.key === current;
    button.title = row.title ?? "";
    row.remarks.forEach(([textContent, className = ""], place) => {
      const small = button.children[place + 1];
      if (small.textContent !== textContent) Object.assign(small, { textContent, className });
    });
  });
}

export function showRuns(runs, current, choose) {
  const rows = runs.map((run) => ({
    key: run.path,
    name: run.name,
    title: run.problem,
    remarks: [[stateOf(run), stateOf(run)], [factsOf(run)]],
  }));
  list("runs", rows, current, choose);
}

export function showVariables(variables, current, choose) {
  const rows = variables
    .toSorted((one, other) => one.is_auxiliary - other.is_auxiliary)
    .map(({ name, shape, units, is_auxiliary }) => {
      const lengths = (shape ?? []).map((length) => length ?? "n").join("×");
      const remark = [lengths, units === "1" ? "" : units].filter(Boolean).join(" · ");
      return { key: name, name, style: is_auxiliary ? "auxiliary" : "", remarks: [[remark]] };
    });
  list("variables", rows, current, choose);
}

export function showAttrs(attrs) {
  rebuild("attrs", attrs, () =>
    attrs.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]),
  );
}

function input(control, change) {
  const set = (event) => change(control.key, event.target.value.trim() || null);
  if (control.options || control.names) {
    const options = (control.options ?? control.names).map((name, at) =>
      element("option", { value: control.names ? at : name }, name),
    );
    const onchange = (event) => change(control.key, event.target.value);
    return element("select", { onchange }, ...options);
  }
  if ("last" in control) return element("input", { type: "range", max: control.last, oninput: set });
  if ("hint" in control) return element("input", { type: "text", onchange: set });
  const onchange = (event) => change(control.key, event.target.checked);
  return element("input", { type: "checkbox", onchange });
}

export function showControls(controls, view, change) {
  const forms = controls.map(({ key, label, options, names, last }) => [key, label, options, names, last]);
  rebuild("controls", forms, () =>
    controls.map((control) =>
      element("label", {}, element("span", {}, control.label), Object.assign(input(control, change), { name: control.key })),
    ),
  );
  controls.forEach((control, at) => {
    const field = byId("controls").children[at].lastChild;
    if ("hint" in control) field.placeholder = control.hint;
    if ("checked" in control) field.checked = control.checked;
    else if (field !== document.activeElement) {
      field.value = "hint" in control ? (view.get(control.key) ?? "") : control.value;
    }
  });
}
