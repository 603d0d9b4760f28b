// The list of visits: which list, the search, and the selection.

import { refreshing } from "./live.js";
import { $, element, turns } from "./page.js";
import { place, reader } from "./place.js";
import { call, withQuery } from "./server.js";
import { actionBadge, patientName, reviewState } from "./words.js";

const ROWS_AT_A_TIME = 100;
const EMPTY = {
  unreviewed: "Every visit is reviewed",
  once: "No visit waits for a second opinion",
  disputed: "No graders disagree",
  unplaced: "Every photo has its patient and eye",
  refer: "No referrals",
  retake: "No retakes",
  all: "No visits",
  aside: "No photo is set aside",
};

export class Worklist {
  #rows = [];
  // Visits that were open here. A review does not move or remove them, so the list stays still under the reviewer.
  #pinned = new Set();
  #limit = ROWS_AT_A_TIME;
  #hasMore = false;
  #takeTurn = turns();
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    for (const button of $("lists").children) {
      button.onclick = () => this.restart({ list: button.dataset.list, search: "" });
    }
    $("all-batches").onclick = () => this.restart({ batch: null });
    $("search").oninput = () => this.restart({ search: $("search").value });
    $("list").onscroll = ({ target: list }) => {
      if (!this.#hasMore || list.scrollHeight - list.scrollTop > 3 * list.clientHeight) return;
      this.#hasMore = false;
      this.#limit += ROWS_AT_A_TIME;
      this.refresh();
    };
  }

  // Show another list from its top.
  restart(change) {
    Object.assign(place, change);
    [this.#rows, this.#limit, $("list").scrollTop] = [[], ROWS_AT_A_TIME, 0];
    this.#pinned.clear();
    this.select(null);
    return this.refresh();
  }

  // An arrival never changes the selection: a key meant for one photo must not grade another.
  refresh = refreshing("load the worklist", async () => {
    const isLatest = this.#takeTurn();
    const { list, batch, search } = place;
    const [limit, also] = [this.#limit, [...new Set([...this.#pinned, place.visit])].filter(Boolean)];
    const found = await call("GET", withQuery("worklist", { list, batch, search, limit, also, ...reader() }));
    if (!isLatest()) return;
    if (batch && found.batch === null) return this.restart({ batch: null });
    this.#hasMore = found.rows.length === limit;
    this.#rows = this.#withPinned(found.rows, found.also);
    this.#draw(found);
    if (!this.#selected) this.select(this.#rows[0]?.id ?? null);
  });

  select(id) {
    if (id === null && place.visit === null) return;
    if (id) this.#pinned = new Set([...this.#pinned, id].slice(-ROWS_AT_A_TIME));
    Object.assign(place, { visit: id, photo: null });
    this.#mark();
    $(`visit-${id}`)?.scrollIntoView({ block: "nearest", container: "nearest" });
    this.#onSelect(id);
  }

  // Select a visit that the list may not hold.
  open(id) {
    this.select(id);
    return this.refresh();
  }

  move(step) {
    const next = this.#rows[this.#rows.indexOf(this.#selected) + step];
    if (next) this.select(next.id);
  }

  // The next visit that passes the test: below the selection, else from the top.
  next(isWanted) {
    const at = this.#rows.indexOf(this.#selected);
    return [...this.#rows.slice(at + 1), ...this.#rows.slice(0, Math.max(at, 0))].find(isWanted);
  }

  get #selected() {
    return this.#rows.find((row) => row.id === place.visit);
  }

  #withPinned(listed, pinned) {
    const placeIn = (rows, row) => rows.findIndex(({ id }) => id === row.id);
    const before = (row) => placeIn(this.#rows, row);
    const held = pinned.filter((row) => placeIn(listed, row) < 0 || (row.answered && before(row) >= 0));
    const rows = listed.filter((row) => placeIn(held, row) < 0);
    for (const row of held.sort((a, b) => before(a) - before(b))) rows.splice(Math.max(before(row), 0), 0, row);
    return rows;
  }

  #draw({ sizes, latest, batch }) {
    const isSearching = Boolean(place.search.trim());
    for (const button of $("lists").children) {
      const size = sizes[button.dataset.list];
      button.querySelector("b").textContent = size?.toLocaleString() ?? "";
      button.classList.toggle("filled", size > 0);
      button.ariaPressed = !isSearching && button.dataset.list === place.list;
    }
    if ($("search").value !== place.search) $("search").value = place.search;
    $("in-batch").hidden = batch === null || isSearching;
    $("batch-name").textContent = batch;
    $("order").textContent = isSearching ? "Found" : place.masked ? "Newest first" : "Most urgent first";
    $("just-in").hidden = !latest.length;
    $("latest").replaceChildren(...latest.map((row) => this.#brief(row)));
    $("list").replaceChildren(...this.#rows.map((row) => this.#row(row)));
    this.#mark();
    const [title, hint] = latest.length
      ? [isSearching ? "No patient matches" : EMPTY[place.list], "Choose another list, or search for a patient."]
      : ["Drop photos or a folder here", "JPEG, PNG, TIFF, BMP, WebP or DICOM. The most urgent visits come first."];
    $("empty").hidden = this.#rows.length > 0;
    $("empty").replaceChildren(element("h2", "", title), element("p", "soft", hint));
  }

  #mark() {
    for (const row of $("list").children) row.ariaSelected = row.id === `visit-${place.visit}`;
    $("list").setAttribute("aria-activedescendant", `visit-${place.visit}`);
  }

  #brief(visit) {
    const row = element("li", "", element("p", "", element("bdi", "name", patientName(visit)), actionBadge(visit)));
    row.title = visit.patient === null ? visit.files : [patientName(visit), visit.source].filter(Boolean).join(", ");
    row.classList.toggle("to-retake", visit.action === "retake" && visit.patient !== null);
    // Not on a click: a live update between press and release would swallow it.
    row.onmousedown = () => this.open(visit.id);
    return row;
  }

  #row(visit) {
    const row = Object.assign(this.#brief(visit), { id: `visit-${visit.id}`, role: "option" });
    if (visit.patient !== null) {
      const eye = (letter, found) => `${letter} ${found.grade ?? (found.status === "missing" ? "–" : "U")}`;
      const grades = visit.action ? `${eye("R", visit.right)} · ${eye("L", visit.left)}` : "";
      const where = [visit.visit, visit.source?.split("/").at(-1)].filter(Boolean).join(" · ");
      row.append(element("p", "", element("span", "soft", where), element("span", "", grades)));
    }
    const isMine = visit.answered && visit.viewable.length > 0 && visit.review !== "disputed";
    const note = isMine ? "✓ Reviewed by you" : visit.reviewers.length > 0 && reviewState(visit);
    if (note) row.append(element("p", visit.review === "disputed" ? "warning" : "", note));
    if (visit.in_conflict) row.append(element("p", "warning", "A photo is under two patients"));
    return row;
  }
}
