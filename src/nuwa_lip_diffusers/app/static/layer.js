// A picture or its marks, as far as they are in view. What is on show stays until all that replaces it has arrived.

const CACHED_IMAGES = 24;
const images = new Map(); // address to the promise of an image, latest last

function load(src) {
  const loading =
    images.get(src) ??
    new Promise((resolve, reject) => {
      const image = Object.assign(new Image(), { src, onload: () => resolve(image), onerror: reject });
    });
  images.delete(src);
  images.set(src, loading);
  if (images.size > CACHED_IMAGES) images.delete(images.keys().next().value);
  loading.catch(() => images.delete(src));
  return loading;
}

export class Layer {
  tiles = [];
  #latest = null;

  constructor(connection) {
    this.connection = connection;
  }

  /** Resolves to whether it is now on show, which it is not if a later call has overtaken this one. */
  async show(id, parts) {
    const loadPart = async (part) => ({ ...part, image: await load(this.connection.url(`/previews/${id}`, part)) });
    const loading = (this.#latest = Promise.all(id ? parts.map(loadPart) : []));
    const tiles = await loading;
    if (loading !== this.#latest) return false;
    this.tiles = tiles;
    return true;
  }

  /** `pen` works in the photo's pixels. */
  draw(pen) {
    for (const { image, left, top, right, bottom } of this.tiles) {
      pen.clearRect(left, top, right - left, bottom - top);
      pen.drawImage(image, left, top, right - left, bottom - top);
    }
  }
}
