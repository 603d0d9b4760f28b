// The dialog of agreement between graders, and with the model.

import { $, openDialog, tableRow, trying } from "./page.js";
import { LONG_PATIENCE, call } from "./server.js";
import { percent } from "./words.js";

export const showAgreement = trying("work out the agreement", async () => {
  const rows = (await call("GET", "agreement", undefined, LONG_PATIENCE)).map((pair) =>
    tableRow(
      pair.first,
      pair.second ?? "The model",
      pair.photos.toLocaleString(),
      pair.masked.toLocaleString(),
      percent(pair.same_grade),
      pair.kappa?.toFixed(2) ?? "–",
      percent(pair.same_oedema),
      percent(pair.same_action),
    ),
  );
  $("agreement-rows").replaceChildren(...(rows.length ? rows : [tableRow("No photo is reviewed yet")]));
  openDialog("agreement");
});
