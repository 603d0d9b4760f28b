// The list of photos: its order, filters and selection.

import { $, actionBadge, call, element, gradeName } from "./page.js";

const FILTERS = {
  all: () => true,
  refer: (photo) => photo.action === "refer",
  retake: (photo) => photo.action === "retake",
  unreviewed: (photo) => !photo.reviewed,
};
const URGENCY = { refer: 0, retake: 1, routine: 2 };
const ROWS_AT_A_TIME = 100;

const byUrgency = (a, b) => b.urgent - a.urgent || URGENCY[a.action] - URGENCY[b.action] || b.grade - a.grade || b.p_refer - a.p_refer || a.id - b.id;

export class Worklist {
  #photos = new Map();
  #shown = [];
  #filter = "all";
  #onSelect;
  #redrawTimer = null;
  selected = null;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    $("batch").onchange = () => this.#restart();
    for (const button of $("filters").children) {
      button.onclick = () => {
        this.#filter = button.dataset.filter;
        for (const other of $("filters").children) other.ariaPressed = other === button;
        this.#restart();
        $("list").focus();
      };
    }
    $("list").onscroll = ({ target: list }) => {
      if (list.scrollHeight - list.scrollTop < 3 * list.clientHeight) this.#drawUpTo(list.children.length + ROWS_AT_A_TIME);
    };
  }

  get batch() {
    return Number($("batch").value) || null;
  }

  async load(batch = null) {
    const { batches, photos } = await call("GET", "worklist");
    this.#photos = new Map(photos.map((photo) => [photo.id, photo]));
    const options = batches.map(({ id, name, created }) => new Option(`${name} (${new Date(created).toLocaleString()})`, id));
    $("batch").replaceChildren(new Option("All batches", ""), ...options);
    $("batch").value = batch ?? "";
    this.#restart();
  }

  // An arrival never changes the selection: a key meant for one photo must not grade another.
  add(photo) {
    this.#photos.set(photo.id, photo);
    this.#redrawTimer ??= setTimeout(() => {
      this.#redrawTimer = null;
      this.#redraw();
    }, 200);
  }

  // A reviewed photo keeps its place, so that the list does not move under the reviewer.
  update(photo) {
    Object.assign(this.#photos.get(photo.id) ?? {}, photo);
    $(`photo-${photo.id}`)?.replaceWith(this.#row(photo));
    this.#count();
  }

  // Returns false at either end of the list.
  move(step) {
    const next = this.#shown[this.#shown.findIndex((photo) => photo.id === this.selected) + step];
    if (next) this.#select(next.id);
    return Boolean(next);
  }

  showMostUrgentIfIdle() {
    this.#redraw();
    if (this.selected === null) this.#select(this.#shown[0]?.id ?? null);
  }

  #restart() {
    this.selected = null;
    $("list").replaceChildren();
    this.showMostUrgentIfIdle();
  }

  #inBatch() {
    const batch = this.batch;
    return [...this.#photos.values()].filter((photo) => !batch || photo.batch === batch);
  }

  #redraw() {
    const kept = (photo) => FILTERS[this.#filter](photo) || photo.id === this.selected;
    this.#shown = this.#inBatch().filter(kept).sort(byUrgency);
    const { scrollTop, childElementCount } = $("list");
    $("list").replaceChildren();
    this.#drawUpTo(Math.max(childElementCount, ROWS_AT_A_TIME));
    $("list").scrollTop = scrollTop;
    this.#count();
  }

  #count() {
    const photos = this.#inBatch();
    for (const button of $("filters").children) {
      button.querySelector("b").textContent = photos.filter(FILTERS[button.dataset.filter]).length.toLocaleString();
    }
    $("export").disabled = !photos.some((photo) => photo.reviewed);
    $("delete").disabled = !this.batch;
  }

  #drawUpTo(count) {
    $("list").append(...this.#shown.slice($("list").childElementCount, count).map((photo) => this.#row(photo)));
  }

  #row(photo) {
    const row = Object.assign(element("li", "", ""), { id: `photo-${photo.id}`, role: "option", ariaSelected: photo.id === this.selected });
    row.append(
      element("b", "", gradeName(photo.grade)),
      actionBadge(photo),
      element("span", "soft", photo.file),
      element("span", "soft", photo.reviewed ? "Reviewed" : ""),
    );
    row.onclick = () => this.#select(photo.id);
    return row;
  }

  #select(id) {
    $(`photo-${this.selected}`)?.setAttribute("aria-selected", false);
    this.selected = id;
    this.#drawUpTo(this.#shown.findIndex((photo) => photo.id === id) + 1);
    const row = $(`photo-${id}`);
    row?.setAttribute("aria-selected", true);
    row?.scrollIntoView({ block: "nearest", container: "nearest" });
    $("list").setAttribute("aria-activedescendant", row?.id ?? "");
    this.#onSelect(id);
  }
}
