// Draws the photo, the one before the fill, and the marks. Marks that the server has yet to confirm are sketched on top.

import { Layer } from "./layer.js";
import { View, clamp } from "./view.js";

const INK = "#ff00ff"; // as in previews.py
const SETTLE_MS = 120; // after a zoom or a pan, before asking for sharper parts
const RETRY_MS = 1000;
const CRISP_FROM_ZOOM = 2;

export class Stage {
  view = new View(() => this.#moved());
  #step = null;
  #split = 0; // the share of what is in view, from the left, that shows the photo before the fill
  #timer = null;
  #frame = null;
  #loads = 0;

  constructor(element, connection, zoomed) {
    Object.assign(this, { element, connection, zoomed });
    [this.photo, this.before, this.marks] = [0, 1, 2].map(() => new Layer(connection));
    const colorSpace = matchMedia("(color-gamut: p3)").matches ? "display-p3" : "srgb";
    [this.photoPen, this.marksPen] = [...element.querySelectorAll("canvas")].map((canvas) =>
      canvas.getContext("2d", { colorSpace }),
    );
    this.sketches = connection.outbox.filter((command) => command.canvas); // paint and select commands
    new ResizeObserver(() => this.view.resize([element.clientWidth, element.clientHeight])).observe(element);
  }

  show(step) {
    const old = this.#step;
    this.#step = step;
    if (step?.canvas !== old?.canvas) {
      for (const layer of [this.photo, this.before, this.marks]) layer.tiles = [];
      if (step) this.view.fit(step.size);
    }
    if (step?.picture !== old?.picture || step?.marks !== old?.marks || this.#answered().length) this.#load();
  }

  compare(split) {
    this.#split = split;
    this.#load();
  }

  redraw() {
    this.#frame ??= requestAnimationFrame(() => this.#draw());
  }

  #answered() {
    return this.sketches.filter((command) => command.id && !this.connection.outbox.includes(command));
  }

  #moved() {
    this.zoomed(this.view.zoom);
    this.redraw();
    this.#loadAfter(SETTLE_MS);
  }

  #loadAfter(ms) {
    this.element.ariaBusy = true;
    this.#loads++;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#load(), ms);
  }

  async #load() {
    clearTimeout(this.#timer);
    this.element.ariaBusy = true;
    const [load, step, parts, answered] = [++this.#loads, this.#step, this.view.parts(), this.#answered()];
    const showMarks = async () => {
      if (await this.marks.show(step?.marks, parts)) this.sketches = this.sketches.filter((s) => !answered.includes(s));
    };
    const layers = [this.photo.show(step?.picture, parts), this.before.show(this.#split && step?.offer?.before, parts)];
    try {
      await Promise.all([...layers, showMarks()].map((loading) => loading.then(() => this.redraw())));
      if (load === this.#loads) requestAnimationFrame(() => (this.element.ariaBusy = load !== this.#loads));
    } catch {
      if (load !== this.#loads) return;
      this.connection.watch(); // which finds out whether the line is down or the session has ended
      this.#loadAfter(RETRY_MS);
    }
  }

  #draw() {
    this.#frame = null;
    const [photo, marks] = [this.photoPen, this.marksPen].map((pen) => this.#blank(pen));
    this.photo.draw(photo);
    if (this.before.tiles.length) this.#drawBefore(photo);
    this.marks.draw(marks);
    for (const command of this.sketches) if (command.canvas === this.#step?.canvas) this.#sketch(marks, command);
  }

  /** An empty canvas, with the pen set to the photo's pixels and kept within them. */
  #blank(pen) {
    const { room, zoom, origin, size } = this.view;
    const [width, height] = room.map((length) => Math.round(length * devicePixelRatio));
    if (pen.canvas.width !== width || pen.canvas.height !== height) Object.assign(pen.canvas, { width, height });
    pen.reset();
    pen.setTransform(zoom, 0, 0, zoom, ...origin.map((value) => Math.round(value * devicePixelRatio)));
    pen.imageSmoothingEnabled = zoom < CRISP_FROM_ZOOM;
    clip(pen, ...size);
    return pen;
  }

  #drawBefore(pen) {
    const { scale, size, room, origin } = this.view;
    const [left, right] = [0, room[0]].map((edge) => clamp((edge - origin[0]) / scale, 0, size[0]));
    const x = left + this.#split * (right - left);
    pen.fillStyle = "#fff";
    pen.fillRect(x, 0, 2 / scale, size[1]);
    clip(pen, x, size[1]);
    this.before.draw(pen);
  }

  #sketch(pen, { points, point, width, erases }) {
    if (!points && !point) return;
    const [first, ...rest] = (points ?? [point]).map((pixel) => pixel.map((value) => value + 0.5));
    pen.globalCompositeOperation = erases ? "destination-out" : "source-over";
    Object.assign(pen, { strokeStyle: INK, lineWidth: width ?? 14 / this.view.scale, lineCap: "round", lineJoin: "round" });
    pen.beginPath();
    pen.moveTo(first[0] + 0.01, first[1]); // a line of no length would leave no dot
    for (const pixel of [first, ...rest]) pen.lineTo(...pixel);
    pen.stroke();
  }
}

function clip(pen, width, height) {
  pen.beginPath();
  pen.rect(0, 0, width, height);
  pen.clip();
}
