// Keyboard shortcuts. Each one works a control that is on the page.

import { $ } from "./dom.js";

const PAN_PIXELS = 80;
const TOOLS = { s: "select", d: "deselect", b: "brush", e: "eraser", m: "move" };
const BUTTONS = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "fit", 1: "actual" };
const SIZES = { "[": 0.8, "]": 1.25 };
const ARROWS = { arrowleft: [1, 0], arrowright: [-1, 0], arrowup: [0, 1], arrowdown: [0, -1] };

export function listenToKeys(tools) {
  const { element } = tools.stage;
  addEventListener("keydown", (event) => {
    const key = event.key?.toLowerCase();
    if (event.target.matches("input:not([type]), [type=number], select")) return;
    if (event.ctrlKey || event.metaKey) {
      if (key !== "z" && key !== "y") return;
      $(key === "y" || event.shiftKey ? "redo" : "undo").click();
    } else if (key in TOOLS) $("tools").querySelector(`[value=${TOOLS[key]}]`).click();
    else if (key in BUTTONS) $(BUTTONS[key]).click();
    else if (key in SIZES) resizeBrush(SIZES[key]);
    else if (key in ARROWS && event.target === element) tools.view.pan(ARROWS[key].map((step) => step * PAN_PIXELS));
    else if (key === " " && element.matches(":hover, :focus")) {
      element.focus(); // or Space would also press the button that has the focus
      tools.holdSpace(true);
    } else return;
    event.preventDefault();
  });
  addEventListener("keyup", (event) => event.key === " " && tools.holdSpace(false));
  addEventListener("blur", () => tools.holdSpace(false));
}

function resizeBrush(factor) {
  $("size").value = (factor < 1 ? Math.floor : Math.ceil)($("size").value * factor);
  $("size").dispatchEvent(new Event("input"));
}
