// Shows the session's state in the controls, and keeps what the visitor has typed.

import { $, copyOf } from "./dom.js";
import { recall, remember } from "./storage.js";
import { clamp } from "./view.js";

const THUMBNAIL_SIDE = 300;
const RETRY_MS = 2000;
const ACTIVITIES = { upload: "Opening…", select: "Selecting…", extend: "Extending…", download: "Saving…" };

export class Panel {
  #typed = recall("typed", {});
  #prompts = recall("prompts", []); // [a photo's name, its prompt], so that Undo of an opening brings it back
  #name = recall("name", null);
  #fillsShown = null;

  /** `server` lists the models and the options that they take. */
  constructor(server, connection, choose) {
    Object.assign(this, { server, connection, choose });
    $("starter").hidden = !server.models.includes("starter");
    for (const { name, label, whenEmpty } of server.options) {
      const option = $("options").appendChild(copyOf("option"));
      option.firstChild.textContent = label;
      Object.assign(option.lastChild, { id: name, placeholder: whenEmpty });
    }
    for (const field of document.querySelectorAll("aside :is(input:not([type=file]), select), #size")) {
      const property = field.type === "checkbox" ? "checked" : "value";
      field[property] = this.#typed[field.id] ?? field[property];
      field.addEventListener("input", () => remember("typed", Object.assign(this.#typed, { [field.id]: field[property] })));
    }
  }

  get options() {
    return Object.fromEntries([...$("options").querySelectorAll("input")].map(({ id, value }) => [id, value]));
  }

  type(id, value) {
    $(id).value = value;
    $(id).dispatchEvent(new Event("input"));
  }

  /** The prompt to show once the photo of that name is open. */
  setPromptOf(name, prompt) {
    remember("prompts", (this.#prompts = [...new Map(this.#prompts).set(name, prompt)]));
  }

  show() {
    const { connection } = this;
    const { step, canUndo, canRedo } = connection.state;
    const isIdle = !connection.isFilling && !connection.isWaitingFor("upload", "example", "extend");
    const enabled = {
      "#remove, #insert, #extend, #fills button": step && isIdle,
      "#download": step && isIdle && !connection.isWaitingFor("download"),
      "#open, [data-example]": isIdle,
      "#finding button, .zoom button": step,
      "#clear": step?.marks || connection.isWaitingFor("paint", "select"),
      "#undo": canUndo || (step && connection.outbox.length),
      "#redo": canRedo || connection.isWaitingFor("undo"),
      "#reuse": step?.offer,
    };
    this.#showPrompt(step);
    this.#showFills(step);
    this.#showActivity();
    for (const [selector, isEnabled] of Object.entries(enabled)) {
      for (const button of document.querySelectorAll(selector)) button.disabled = !isEnabled;
    }
    $("welcome").hidden = Boolean(step);
    $("stage").inert = $("zoom").hidden = !step;
    $("comparing").hidden = !step?.offer;
    $("offline").hidden = !connection.isOffline;
    $("remove").textContent = step?.isBlank ? "Fill the new canvas" : "Remove";
    $("note").textContent = step ? `${step.name}, ${step.size.join(" x ")} pixels` : "";
    $("hint").textContent = hintFor(step);
  }

  #showPrompt(step) {
    if (!step || step.name === this.#name) return;
    this.setPromptOf(this.#name, $("prompt").value);
    remember("name", (this.#name = step.name));
    this.type("prompt", new Map(this.#prompts).get(step.name) ?? $("prompt").value);
  }

  #showActivity() {
    const { state, outbox, isFilling } = this.connection;
    const waiting = state.isDownloading ? "Downloading a model for selecting, once…" : ACTIVITIES[outbox[0]?.do];
    const filling = state.run?.ahead ? `Waiting: ${state.run.ahead} ahead in the queue` : "Filling…";
    const [label, bar, cancel] = $("activity").children;
    const text = isFilling && !state.isDownloading ? filling : (waiting ?? "");
    if (label.textContent !== text) label.textContent = text; // or a screen reader would say it again
    $("activity").hidden = !text;
    // A bar without a value is animated, which would take time from a model on the same processor.
    Object.assign(bar, { value: state.run?.finished ?? 0, hidden: !isFilling });
    cancel.hidden = !isFilling;
  }

  #showFills(step) {
    const fills = step?.offer?.fills ?? [];
    if (fills[0]?.picture !== this.#fillsShown) {
      this.#fillsShown = fills[0]?.picture;
      const sections = fills.length ? this.server.models.map(() => copyOf("model")) : [];
      sections.forEach((section, model) => (section.firstChild.textContent = this.server.models[model]));
      for (const fill of fills) sections[fill.model].lastChild.append(this.#thumbnail(fill, step));
      $("fills").replaceChildren(...sections);
      $("fills").scrollIntoView({ block: "nearest" });
    }
    for (const button of $("fills").querySelectorAll("button")) button.ariaPressed = button.value === step.picture;
  }

  #thumbnail({ picture, seed }, { offer, size }) {
    const button = Object.assign(copyOf("fill"), { value: picture, onclick: () => this.choose(picture) });
    const [image, caption] = button.children;
    const src = this.connection.url(`/previews/${picture}`, surroundings(offer.box, size));
    Object.assign(image, { src, onerror: () => setTimeout(() => image.isConnected && (image.src = src), RETRY_MS) });
    caption.textContent = `seed ${seed}`;
    return button;
  }
}

function hintFor(step) {
  if (!step) return "Open a photo, mark part of it, and remove that or put something in its place.";
  if (step.isBlank) return "Fill the new canvas from the photo alone, or say what to insert there.";
  if (step.marks) return "Remove what is marked, or say what to insert. The other tools refine the marks.";
  if (step.offer) return "Pick a fill and go on editing, or press Remove or Insert for other fills.";
  return "Click an object, drag a box around it, name it, or paint over it. Scroll or pinch to zoom.";
}

/** A part of the photo, four to three where it has the room, with `box` in its middle. */
function surroundings(box, size) {
  const unit = 1.3 * Math.max((box[2] - box[0]) / 4, (box[3] - box[1]) / 3, 16);
  const [[left, right], [top, bottom]] = [4, 3].map((units, axis) => {
    const length = Math.min(Math.ceil(units * unit), size[axis]);
    const start = clamp(Math.round((box[axis] + box[axis + 2] - length) / 2), 0, size[axis] - length);
    return [start, start + length];
  });
  return { left, top, right, bottom, shrink: Math.ceil(Math.max(right - left, bottom - top) / THUMBNAIL_SIDE) };
}
