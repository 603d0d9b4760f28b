// One eye's place on screen: a photo with every pixel, its zoom, heat map and outlines.

import { $, button, redraw, turns } from "./page.js";
import { pictureOf } from "./pictures.js";
import { capital, eyeName, finding, percent } from "./words.js";

// Screen pixels to one of the photo's.
const LARGEST_SCALE = 6;
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export class Pane {
  root = $("pane").content.firstElementChild.cloneNode(true);
  photo = null;
  // True only while the photo is drawn, so that no key grades one unseen.
  isDrawn = false;
  #part = (selector) => this.root.querySelector(selector);
  #stage = this.#part(".stage");
  #field = this.#part(".field");
  #picture = this.#part(".picture");
  #view = { zoom: 1, x: 0, y: 0 };
  #takeTurn = turns();
  #hasFailed = false;
  #onChoose;
  #onDrawn;

  constructor(eye, onChoose, onDrawn) {
    [this.eye, this.#onChoose, this.#onDrawn] = [eye, onChoose, onDrawn];
    this.#part("b").textContent = eye ? eyeName(eye) : "Not placed";
    const zoomAt = ({ clientX, clientY }, factor) => {
      const { left, top, width, height } = this.#stage.getBoundingClientRect();
      this.zoom(factor, clientX - left - width / 2, clientY - top - height / 2);
    };
    this.#stage.onpointerdown = () => this.photo && onChoose(this.photo.id);
    this.#stage.onpointermove = (event) => event.buttons && this.pan(event.movementX, event.movementY);
    this.#stage.ondblclick = (event) => zoomAt(event, this.#view.zoom > 1 ? 0 : Math.max(2, 1 / this.#scale));
    this.#stage.onwheel = (event) => {
      event.preventDefault();
      zoomAt(event, event.deltaY < 0 ? 1.2 : 1 / 1.2);
    };
    new ResizeObserver(() => this.pan(0, 0)).observe(this.#stage);
  }

  // Show one of this eye's photos: the wanted one, else the one that is there, else the first.
  show(photos, wanted) {
    const before = this.photo?.id;
    const withId = (id) => photos.find((photo) => photo.id === id);
    this.photo = withId(wanted) ?? withId(before) ?? photos[0] ?? null;
    this.#caption(photos);
    this.#overlay();
    if (!this.photo || this.photo.id !== before || this.#hasFailed) this.#load();
  }

  // The point (x, y) from the centre stays where it is.
  zoom(factor, x = 0, y = 0) {
    if (!this.isDrawn) return;
    const view = this.#view;
    const change = clamp(view.zoom * factor, 1, Math.max(2, (view.zoom * LARGEST_SCALE) / this.#scale)) / view.zoom;
    view.zoom *= change;
    this.pan((view.x - x) * (change - 1), (view.y - y) * (change - 1));
  }

  pan(right, down) {
    const view = this.#view;
    this.#field.style.setProperty("--zoom", view.zoom); // a transform would thicken the outlines
    const reach = (side) => (view.zoom > 1 ? side / 2 : 0);
    const [across, up] = [this.#field.offsetWidth, this.#field.offsetHeight].map(reach);
    view.x = clamp(view.x + right, -across, across);
    view.y = clamp(view.y + down, -up, up);
    this.#field.style.translate = `${view.x}px ${view.y}px`;
    this.#stage.classList.toggle("zoomed", view.zoom > 1);
    this.#part("output").textContent = this.isDrawn ? percent(this.#scale) : "";
  }

  get #scale() {
    return (this.#picture.offsetWidth * devicePixelRatio) / this.#picture.naturalWidth;
  }

  #caption(photos) {
    const shown = this.photo?.final ?? this.photo?.mine;
    const isReviewed = this.photo?.mine || this.photo?.opinions.length > 0;
    this.#part(".finding").textContent = shown ? `${isReviewed ? "✓" : "Model:"} ${finding(shown)}` : "";
    const tabs = photos.map(({ id, mine }, index) => {
      const tab = button(`${index + 1}${mine ? " ✓" : ""}`, id, this.#onChoose);
      return Object.assign(tab, { ariaPressed: id === this.photo.id, ariaLabel: `Photo ${index + 1}` });
    });
    redraw(this.#part(".tabs"), ...(photos.length > 1 ? tabs : []));
  }

  #overlay() {
    const { heat_map, outlines } = this.photo?.model ?? {};
    Object.assign(this.#part(".heat"), { hidden: !heat_map, src: heat_map ?? "data:," });
    for (const path of this.root.querySelectorAll("path")) path.setAttribute("d", outlines?.[path.classList[0]] ?? "");
  }

  async #load() {
    const [isLatest, photo] = [this.#takeTurn(), this.photo];
    this.#view = { zoom: 1, x: 0, y: 0 };
    this.#hasFailed = false;
    this.#setDrawn(false, photo ? "Loading…" : "No photo");
    if (!photo) return;
    try {
      // A new element, since Firefox fails a decoding that overlaps another in the same one.
      const picture = Object.assign(new Image(), { className: "picture", alt: "Fundus photograph", draggable: false });
      picture.src = await pictureOf(photo.id);
      if (isLatest()) await picture.decode();
      if (!isLatest()) return;
      this.#picture.replaceWith(picture);
      this.#picture = picture;
      this.#frame(photo.box);
      this.#setDrawn(true, "");
    } catch (error) {
      if (!isLatest()) return;
      this.#hasFailed = true;
      this.#setDrawn(false, `There is no picture to show. ${capital(error.message)}`);
    }
    this.#onDrawn();
  }

  #setDrawn(isDrawn, message) {
    this.isDrawn = isDrawn;
    this.#field.hidden = !isDrawn;
    this.#part(".stage > p").textContent = message;
    this.pan(0, 0);
  }

  // The field of view fills the pane, and the overlays span it. The rest of the photo lies around it.
  #frame([left, top, right, bottom]) {
    const [width, height] = [right - left, bottom - top];
    const { naturalWidth, naturalHeight, style } = this.#picture;
    this.#field.style.setProperty("--aspect", (naturalWidth * width) / (naturalHeight * height));
    const shares = { left: -left / width, top: -top / height, width: 1 / width, height: 1 / height };
    for (const [name, share] of Object.entries(shares)) style[name] = `${100 * share}%`;
  }
}
