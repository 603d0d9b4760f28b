// The dialog of batches: show one, export its reviewed photos, or delete it.

import { $, button, complain, element, openDialog, say, tableRow, trying } from "./page.js";
import { place } from "./place.js";
import { LONG_PATIENCE, call, saveLink, withQuery } from "./server.js";
import { counted, when } from "./words.js";

export function offerBatches(worklist) {
  async function draw() {
    const rows = (await call("GET", "batches")).map((batch) => {
      const choices = element(
        "div",
        "row",
        button("Show", batch.id, show),
        Object.assign(button("Export for training", batch.id, exportPhotos), { disabled: place.masked }),
        button("Delete", batch.id, () => remove(batch)),
      );
      return tableRow(batch.name, when(batch.created), batch.photos.toLocaleString(), choices);
    });
    $("batch-rows").replaceChildren(...rows);
  }

  function show(batch) {
    $("batches").close();
    worklist.restart({ batch, list: "all", search: "" });
  }

  const remove = trying("delete the batch", async ({ id, name }) => {
    const { photos, reviews } = await call("GET", `batches/${id}`);
    const contents = `${counted(photos, "photo")} and ${counted(reviews, "review")}`;
    if (!confirm(`Delete "${name}", with its ${contents}? This cannot be undone.`)) return;
    await call("DELETE", `batches/${id}`, undefined, LONG_PATIENCE);
    say(`Deleted ${name}: ${contents}`);
    await draw();
  });

  $("export-all").onclick = () => exportPhotos(null);
  // Drawn first, so that no row changes under the pointer.
  $("open-batches").onclick = trying("list the batches", async () => {
    await draw();
    openDialog("batches");
  });
}

// The zip can be too large for memory, so the browser fetches it. What could go wrong is asked first.
const exportPhotos = trying("export", async (batch) => {
  const { photos, missing } = await call("GET", withQuery("export/contents", { batch }), undefined, LONG_PATIENCE);
  if (!photos && !missing.length) throw new Error("no photo is reviewed yet");
  $("batches").close();
  if (missing.length) complain(`The export leaves out what is missing from the store: ${missing.join(", ")}`);
  if (!photos) return;
  saveLink(withQuery("/review/export", { batch }), "retigrade-reviews.zip");
  say(`Exporting ${counted(photos, "reviewed photo")}`);
});
