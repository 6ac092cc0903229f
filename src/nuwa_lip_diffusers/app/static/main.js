// What each control does. The server holds the work: a control sends a command, and the answer is shown.

import { Connection } from "./connection.js";
import { $ } from "./dom.js";
import { listenToKeys } from "./keys.js";
import { Panel } from "./panel.js";
import { Stage } from "./stage.js";
import { Tools } from "./tools.js";

const ZOOM_STEP = 1.5;

let panel = null;
const connection = new Connection(show, tell);
const stage = new Stage($("stage"), connection, (zoom) => ($("zoom").value = `${Math.round(100 * zoom)}%`));
const tools = new Tools(stage, send);
const { body: server } = await connection.fetch("server");
panel = new Panel(server, connection, (picture) => send({ do: "choose", picture }));

function show() {
  panel?.show();
  stage.show(connection.state.step);
}

function tell(text) {
  $("notice").firstChild.textContent = text;
  $("notice").hidden = !text;
}

function send(command) {
  tell("");
  if (command.do !== "choose" && $("compare").value > 0) compare(0); // the half from before would hide the change
  connection.send(command);
}

function compare(percent) {
  stage.compare(($("compare").value = percent) / 100);
}

function fill(prompt) {
  send({ do: "fill", count: Number($("count").value), options: { ...panel.options, prompt } });
}

async function open(file) {
  if (!file) return;
  if (file.size > server.megabytes * 2 ** 20) return tell(`The limit for a photo is ${server.megabytes} MB.`);
  try {
    // Read now: a file that cannot be read would fail in every attempt to send it, as a lost connection does.
    send({ do: "upload", name: file.name, file: new Blob([await file.arrayBuffer()]) });
  } catch {
    tell(`“${file.name}” cannot be read.`);
  }
}

/** Where to look at 100%: the last fill, unless the visitor has zoomed in on something. */
function focus() {
  const box = connection.state.step.offer?.box;
  return box && stage.view.isFitted ? [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2] : null;
}

const clicks = {
  open: () => $("chooser").click(),
  welcome: () => $("chooser").click(),
  remove: () => fill(""),
  download: () => send({ do: "download", format: $("format").value }),
  fit: () => stage.view.fit(),
  actual: () => stage.view.showActualSize(focus()),
  "zoom-in": () => stage.view.zoomBy(ZOOM_STEP),
  "zoom-out": () => stage.view.zoomBy(1 / ZOOM_STEP),
  reuse() {
    const { offer, picture } = connection.state.step;
    panel.type("seed", offer.fills.find((other) => other.picture === picture).seed);
  },
};
for (const action of ["undo", "redo", "clear", "cancel"]) clicks[action] = () => send({ do: action });
for (const [id, click] of Object.entries(clicks)) $(id).addEventListener("click", click);

const submissions = {
  finding: () => send(tools.mark({ do: "select", text: $("words").value })),
  inserting: () => fill($("prompt").value),
  extending() {
    send({ do: "extend", shares: [...$("sides").elements].map((side) => (side.checked * $("percent").value) / 100) });
  },
};
for (const [id, submit] of Object.entries(submissions)) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
}

for (const button of document.querySelectorAll("[data-example]")) {
  button.addEventListener("click", () => {
    panel.setPromptOf(button.dataset.example, button.dataset.prompt);
    send({ do: "example", name: button.dataset.example });
  });
}

// A double click is one wish, however soon its first half is done.
function ignoreRepeats(event) {
  if (event.detail < 2 || !event.target.closest("aside button")) return;
  event.preventDefault();
  event.stopPropagation();
}
document.addEventListener("click", ignoreRepeats, { capture: true });

$("notice").lastChild.addEventListener("click", () => tell(""));
$("compare").addEventListener("input", () => compare($("compare").value));
$("chooser").addEventListener("change", ({ target }) => open(target.files[0]).then(() => (target.value = "")));
document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
for (const name of ["drop", "paste"]) {
  document.addEventListener(name, (event) => {
    const [file] = (event.dataTransfer ?? event.clipboardData).files;
    if (!file || (event.clipboardData?.getData("text") && event.target.matches("input"))) return;
    event.preventDefault();
    open(file);
  });
}

listenToKeys(tools);
connection.start();
show();
