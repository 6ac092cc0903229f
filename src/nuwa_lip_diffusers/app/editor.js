// The brush. The photo's file goes to the server untouched: this shows a preview and keeps only the strokes.
// Gradio provides `element`, `props`, `trigger`, `upload` and `watch`.

// Gradio resets whatever its template drew when a value arrives, so the editor lives in a shadow root.
const root = element.querySelector(".host").attachShadow({ mode: "open" });
root.innerHTML = props.markup;
const find = (selector) => root.querySelector(selector);
const [stage, canvas, ring, note] = [".stage", "canvas", ".ring", ".note"].map(find);
const [size, chooser] = ["[type=range]", "[type=file]"].map(find);
const pen = canvas.getContext("2d", { willReadFrequently: true });

let given = null; // strokes that came with the photo
let strokes = []; // {erases, width, points}, in the canvas's pixels
let erases = false;
let drawing = null; // the id of the pointer that is down

function draw({ erases, width, points }) {
  pen.globalCompositeOperation = erases ? "destination-out" : "source-over";
  Object.assign(pen, { strokeStyle: props.ink, lineWidth: width, lineCap: "round", lineJoin: "round" });
  pen.beginPath();
  pen.moveTo(points[0][0] + 0.01, points[0][1]); // a line of no length would leave no dot
  for (const point of points) pen.lineTo(...point);
  pen.stroke();
}

function redraw() {
  pen.reset();
  if (given) pen.drawImage(given, 0, 0);
  strokes.forEach(draw);
}

function pointOf(event) {
  const box = canvas.getBoundingClientRect();
  const scale = canvas.width / box.width;
  return [(event.clientX - box.left) * scale, (event.clientY - box.top) * scale];
}

canvas.onpointerdown = (event) => {
  if (event.button !== 0 || drawing !== null) return;
  canvas.setPointerCapture((drawing = event.pointerId));
  strokes.push({ erases, width: (size.value * canvas.width) / canvas.clientWidth, points: [pointOf(event)] });
  draw(strokes.at(-1));
};
canvas.onpointermove = (event) => {
  const box = stage.getBoundingClientRect();
  ring.style.cssText = `left: ${event.clientX - box.left}px; top: ${event.clientY - box.top}px; width: ${size.value}px`;
  ring.hidden = false;
  if (event.pointerId !== drawing) return;
  const stroke = strokes.at(-1);
  stroke.points.push(pointOf(event));
  draw({ ...stroke, points: stroke.points.slice(-2) });
};
canvas.onlostpointercapture = () => (drawing = null);
canvas.onpointerleave = () => (ring.hidden = true);

function pickTool(erasing) {
  erases = erasing;
  find("[data-action=brush]").ariaPressed = !erasing;
  find("[data-action=erase]").ariaPressed = erasing;
}

const actions = {
  open: () => chooser.click(),
  brush: () => pickTool(false),
  erase: () => pickTool(true),
  back() {
    strokes.pop();
    redraw();
  },
  clear() {
    strokes.push({ erases: true, width: 4 * (canvas.width + canvas.height), points: [[0, 0]] }); // so it can be undone
    redraw();
  },
};
root.addEventListener("click", (event) => actions[event.target.dataset.action]?.());

async function send(file) {
  if (!file) return;
  if (file.size > props.megabytes * 2 ** 20) return trigger("stop", { message: `the limit for a photo is ${props.megabytes} MB` });
  if (file.size === 0) return trigger("stop", { message: `${file.name} is empty` });
  note.textContent = "Uploading…";
  try {
    // Under a random name, so that two visitors with the same file never share it on the server.
    const { path } = await upload(new File([file], crypto.getRandomValues(new Uint32Array(4)).join("")));
    trigger("upload", { path, name: file.name });
  } catch {
    trigger("stop", { message: "the upload failed; check that the server is running and try again" });
  }
  note.textContent = props.value?.note ?? "";
}

chooser.onchange = () => send(chooser.files[0]).then(() => (chooser.value = ""));
document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
// A preview that is dragged onto the page would be opened in place of the photo.
document.addEventListener("dragstart", (event) => event.target.tagName === "IMG" && event.preventDefault());
for (const name of ["drop", "paste"]) {
  document.addEventListener(name, (event) => {
    const [file] = (event.dataTransfer ?? event.clipboardData).files;
    if (!file || (event.clipboardData?.getData("text") && event.target.matches("input, textarea"))) return;
    event.preventDefault();
    send(file);
  });
}

watch("value", async () => {
  const version = props.value;
  const layer = version.strokes && Object.assign(new Image(), { src: version.strokes });
  await layer?.decode();
  if (version.id !== props.value.id) return;
  [canvas.width, canvas.height] = version.size;
  [given, strokes, drawing] = [layer, [], null];
  redraw();
  pickTool(false);
  find(".photo").src = version.preview;
  Object.assign(find(".added"), { hidden: !version.added, src: version.added ?? "data:," });
  find(".sheet").style.setProperty("--shape", canvas.width / canvas.height);
  find(".sheet").hidden = false;
  find(".empty").hidden = true;
  note.textContent = version.note;
});
