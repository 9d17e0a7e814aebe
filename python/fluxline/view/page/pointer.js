// The pointer on the picture: shows coordinates, zooms by dragging, and picks by clicking.

import { byId } from "./controls.js";

const LEAST_DRAG = 6;

function valueAt({ low, high, log }, fraction) {
  return log ? low * (high / low) ** fraction : low + (high - low) * fraction;
}

// Where the pointer is on a panel: in fractions of it, and in its coordinates.
function locate(panel, event) {
  const stage = byId("stage").getBoundingClientRect();
  const [left, top, width, height] = panel.box;
  const across = ((event.clientX - stage.left) / stage.width - left) / width;
  const up = 1 - ((event.clientY - stage.top) / stage.height - top) / height;
  const clamp = (fraction) => Math.min(1, Math.max(0, fraction));
  return {
    isInside: clamp(across) === across && clamp(up) === up,
    x: valueAt(panel.x, clamp(across)),
    y: valueAt(panel.y, clamp(up)),
  };
}

function nearest({ click, x, y, box }, place) {
  const distances = click.x.map((_, at) =>
    Math.hypot(
      ((click.x[at] - place.x) / (x.high - x.low)) * box[2] * byId("stage").clientWidth,
      ((click.y[at] - place.y) / (y.high - y.low)) * box[3] * byId("stage").clientHeight,
    ),
  );
  return distances.indexOf(Math.min(...distances));
}

// As many digits as a pixel can tell apart.
function digits(value, { low, high, log }) {
  const more = log ? 0 : Math.max(0, Math.ceil(Math.log10(Math.abs(value) / (high - low))));
  return Number(value.toPrecision(Math.min(17, 4 + more)));
}

// `facts()` describes the picture on show, and `change` takes new keys for the view.
export function followPointer(facts, change) {
  const [stage, band] = [byId("stage"), byId("band")];
  const panelAt = (event) => (facts().panels ?? []).find((panel) => locate(panel, event).isInside);
  let pressed = null;
  const isDrag = (event) =>
    Math.hypot(event.clientX - pressed.event.clientX, event.clientY - pressed.event.clientY) > LEAST_DRAG;

  stage.onpointerdown = (event) => {
    const panel = event.button === 0 && panelAt(event);
    pressed = panel ? { panel, event } : null;
    if (panel) stage.setPointerCapture(event.pointerId);
  };

  stage.onpointermove = (event) => {
    const panel = panelAt(event);
    const parts = [];
    if (panel) {
      const place = locate(panel, event);
      const names = facts().controls.find((control) => control.key === panel.click?.key)?.names;
      if (names) parts.push(names[nearest(panel, place)]);
      for (const side of ["x", "y"]) parts.push(`${panel[side].label} = ${digits(place[side], panel[side])}`);
      if (panel.zooms) parts.push("drag to zoom, double-click to undo");
      if (panel.click) parts.push(`click to choose the ${panel.click.key}`);
    }
    byId("readout").textContent = parts.join("  ·  ");
    stage.style.cursor = panel ? (panel.zooms ? "crosshair" : "pointer") : "";
    band.hidden = !(pressed?.panel.zooms && isDrag(event));
    if (band.hidden) return;
    const [from, corner] = [pressed.event, stage.getBoundingClientRect()];
    Object.assign(band.style, {
      left: `${Math.min(from.clientX, event.clientX) - corner.left}px`,
      top: `${Math.min(from.clientY, event.clientY) - corner.top}px`,
      width: `${Math.abs(from.clientX - event.clientX)}px`,
      height: `${Math.abs(from.clientY - event.clientY)}px`,
    });
  };

  stage.onpointerup = (event) => {
    if (!pressed) return;
    const { panel } = pressed;
    const [from, to] = [locate(panel, pressed.event), locate(panel, event)];
    if (!isDrag(event)) {
      const { key, along, factor } = panel.click ?? {};
      if (key) change({ [key]: along ? digits(to[along], panel[along]) * factor : nearest(panel, to) });
    } else if (panel.zooms) {
      // A flat or upright stroke zooms one way only.
      const limits = {};
      for (const [side, moved] of [["x", "clientX"], ["y", "clientY"]]) {
        const ends = [from[side], to[side]].map((end) => digits(end, panel[side])).sort((a, b) => a - b);
        const isLong = Math.abs(event[moved] - pressed.event[moved]) > 2 * LEAST_DRAG;
        if (isLong && ends[0] < ends[1]) limits[`${side}lim`] = ends.join(",");
      }
      change(limits);
    }
    band.hidden = true;
    pressed = null;
  };

  stage.ondblclick = () => change({ xlim: null, ylim: null });
}
