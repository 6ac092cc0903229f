// What a mouse, a pen or fingers do on the stage. One pointer uses the tool; two pan and zoom.

import { $ } from "./dom.js";

const DRAG_FROM_PIXELS = 6;
const MAX_STROKE_POINTS = 5000;
const MIDDLE_BUTTON = 1;
const RIGHT_BUTTON = 2;

const minus = (a, b) => a.map((value, axis) => value - b[axis]);
const distance = (a, b) => Math.hypot(...minus(a, b));
const halfway = (a, b) => a.map((value, axis) => (value + b[axis]) / 2);

export class Tools {
  #isSpaceDown = false;
  #pointers = new Map(); // id to where it is on the stage
  #gesture = null; // {move(point, from), end(point), abandon()}, all optional
  #hover = null;

  /** `send(command)` is called with each finished mark. */
  constructor(stage, send) {
    Object.assign(this, { stage, view: stage.view, send });
    const on = (name, handler) => stage.element.addEventListener(name, handler.bind(this), { passive: false });
    on("pointerdown", this.#down);
    on("pointermove", this.#move);
    on("pointerup", (event) => this.#release(event, "end"));
    on("pointercancel", (event) => this.#release(event, "abandon"));
    on("pointerleave", () => this.#showCursor(null));
    on("contextmenu", (event) => event.preventDefault());
    on("wheel", this.#wheel);
    for (const control of [$("tools"), $("size")]) control.addEventListener("input", () => this.#showCursor());
  }

  get tool() {
    return this.#isSpaceDown ? "move" : $("tools").querySelector(":checked").value;
  }

  holdSpace(isDown) {
    this.#isSpaceDown = isDown;
    this.#showCursor();
  }

  /** A command for the canvas that is on show. */
  mark(details) {
    return { canvas: this.stage.connection.state.step?.canvas, ...details };
  }

  /** In the photo's pixels. The slider is in the screen's, so zooming in makes the brush finer. */
  get #width() {
    return Math.max(1, Math.round($("size").valueAsNumber / this.view.scale));
  }

  #pointOf(event) {
    const { left, top } = this.stage.element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #down(event) {
    const point = this.#pointOf(event);
    this.stage.element.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, point);
    this.#gesture?.abandon?.();
    const erases = ["deselect", "eraser"].includes(this.tool) || event.button === RIGHT_BUTTON || event.altKey;
    if (this.#pointers.size > 1 || event.button === MIDDLE_BUTTON || this.tool === "move") this.#gesture = this.#pan();
    else if (["brush", "eraser"].includes(this.tool)) this.#gesture = this.#paint(point, erases);
    else this.#gesture = this.#select(point, erases);
  }

  #move(event) {
    const [point, from] = [this.#pointOf(event), this.#pointers.get(event.pointerId)];
    this.#showCursor(point);
    if (!from) return;
    this.#pointers.set(event.pointerId, point);
    this.#gesture?.move(point, from);
  }

  #release(event, how) {
    if (!this.#pointers.delete(event.pointerId) || this.#pointers.size) return;
    this.#gesture?.[how]?.(this.#pointOf(event));
    this.#gesture = null;
    this.#showCursor();
  }

  #wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    // A pinch on a trackpad arrives as small steps with Ctrl.
    this.view.zoomBy(2 ** (-pixels / (event.ctrlKey && Math.abs(pixels) < 50 ? 70 : 300)), this.#pointOf(event));
    this.#showCursor(this.#pointOf(event));
  }

  #pan() {
    const move = (point, from) => {
      const other = [...this.#pointers.values()].find((place) => place !== point);
      if (!other) return this.view.pan(minus(point, from));
      this.view.zoomBy(distance(point, other) / distance(from, other) || 1, halfway(from, other));
      this.view.pan(minus(halfway(point, other), halfway(from, other)));
    };
    return { move };
  }

  #paint(start, erases) {
    const stroke = this.mark({ do: "paint", points: [this.view.pixelAt(start)], width: this.#width, erases });
    const { stage } = this;
    stage.sketches.push(stroke);
    stage.redraw();
    return {
      move: (point) => {
        const pixel = this.view.pixelAt(point);
        if (distance(pixel, stroke.points.at(-1)) > 0) stroke.points.push(pixel);
        stage.redraw();
        if (stroke.points.length < MAX_STROKE_POINTS) return;
        this.send(stroke);
        this.#gesture = this.#paint(point, erases);
      },
      end: () => this.send(stroke),
      abandon: () => {
        stage.sketches = stage.sketches.filter((other) => other !== stroke);
        stage.redraw();
      },
    };
  }

  #select(start, erases) {
    const corners = (a, b) => [Math.min, Math.max].flatMap((pick) => a.map((value, axis) => pick(value, b[axis])));
    return {
      move: (point) => distance(point, start) >= DRAG_FROM_PIXELS && this.#outline(corners(start, point), false),
      end: (point) => {
        const [first, last] = [start, point].map((place) => this.view.pixelAt(place));
        if (distance(point, start) >= DRAG_FROM_PIXELS) {
          const [left, top, right, bottom] = corners(first, last);
          this.send(this.mark({ do: "select", box: [left, top, right + 1, bottom + 1], erases }));
        } else if (this.view.holds(first)) {
          const click = this.mark({ do: "select", point: first, erases });
          this.stage.sketches.push(click);
          this.stage.redraw();
          this.send(click);
        }
      },
    };
  }

  #showCursor(point = this.#hover) {
    this.#hover = point;
    this.stage.element.dataset.tool = this.tool;
    const pixel = point && this.view.pixelAt(point);
    $("position").textContent = pixel && this.view.holds(pixel) ? `at ${pixel}` : "";
    $("outline").hidden = true;
    if (!point || !["brush", "eraser"].includes(this.tool)) return;
    const radius = (this.#width * this.view.scale) / 2;
    this.#outline([-radius, radius].flatMap((reach) => point.map((value) => value + reach)), true);
  }

  #outline([left, top, right, bottom], isRound) {
    const edges = Object.entries({ left, top, width: right - left, height: bottom - top });
    for (const [name, value] of edges) $("outline").style[name] = `${value}px`;
    Object.assign($("outline"), { hidden: false, className: isRound ? "round" : "" });
  }
}
