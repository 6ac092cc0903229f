// Zoom and pan. The photo's point p is at `p * scale + origin` on the stage, in CSS pixels.

const MOST_SCALE = 32;
const OVERVIEW_SIDE = 1600;
const GRID = 64; // parts end on a grid, so that a small move needs no new one

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class View {
  size = [1, 1]; // of the photo
  room = [1, 1]; // of the stage
  scale = 1;
  origin = [0, 0];
  isFitted = true;

  constructor(changed) {
    this.changed = changed;
  }

  /** 1 when each pixel of the photo is one of the screen's. */
  get zoom() {
    return this.scale * devicePixelRatio;
  }

  get #fitScale() {
    return Math.min(this.room[0] / this.size[0], this.room[1] / this.size[1], MOST_SCALE);
  }

  get #middle() {
    return this.room.map((length) => length / 2);
  }

  /** The pixel under a point of the stage. It may be outside the photo. */
  pixelAt(point) {
    return point.map((value, axis) => Math.floor((value - this.origin[axis]) / this.scale));
  }

  holds(pixel) {
    return pixel.every((value, axis) => value >= 0 && value < this.size[axis]);
  }

  fit(size = this.size) {
    this.size = size;
    this.#place(this.#fitScale, [0, 0]);
  }

  resize(room) {
    this.room = room;
    this.#place(this.isFitted ? this.#fitScale : this.scale, this.origin);
  }

  pan(by) {
    this.#place(this.scale, this.origin.map((value, axis) => value + by[axis]));
  }

  zoomBy(factor, around = this.#middle) {
    const scale = clamp(this.scale * factor, Math.min(this.#fitScale, 1 / devicePixelRatio), MOST_SCALE);
    this.#place(scale, around.map((value, axis) => value - ((value - this.origin[axis]) * scale) / this.scale));
  }

  /** Show 100%, with the photo's point `focus`, if there is one, in the middle. */
  showActualSize(focus) {
    if (!focus) return this.zoomBy(1 / this.zoom);
    const scale = 1 / devicePixelRatio;
    this.#place(scale, this.#middle.map((value, axis) => value - focus[axis] * scale));
  }

  /** What to ask the server for: all of the photo, small, and then what is in view, if that needs more pixels. */
  parts() {
    const [width, height] = this.size;
    const overview = { left: 0, top: 0, right: width, bottom: height };
    overview.shrink = Math.ceil(Math.max(width, height) / OVERVIEW_SIDE);
    const shrink = Math.max(1, Math.round(1 / this.zoom));
    if (shrink >= overview.shrink) return [overview];
    const snap = (pixel, round) =>
      pixel.map((value, axis) => clamp(round(value / GRID / shrink) * GRID * shrink, 0, this.size[axis]));
    const [left, top] = snap(this.pixelAt([0, 0]), Math.floor);
    const [right, bottom] = snap(this.pixelAt(this.room).map((value) => value + 1), Math.ceil);
    return [overview, { left, top, right, bottom, shrink }];
  }

  #place(scale, origin) {
    this.scale = scale;
    this.isFitted = Math.abs(scale / this.#fitScale - 1) < 1e-6;
    this.origin = origin.map((value, axis) => {
      const [length, middle] = [this.size[axis] * scale, this.#middle[axis]];
      // Zoomed in, any part of the photo can be brought to the middle of the stage, and no further.
      return scale < this.#fitScale || this.isFitted ? middle - length / 2 : clamp(value, middle - length, middle);
    });
    this.changed();
  }
}
