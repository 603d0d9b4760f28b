// Picked or dropped files -> a batch. One file a request, so that a bad one fails alone.

import { $, call, complain, say } from "./page.js";

const MAX_FILE_BYTES = Number(document.body.dataset.maxFileBytes);
const AT_ONCE = 4;

export function acceptUploads(worklist) {
  let turn = Promise.resolve();
  const enqueue = (files) => {
    turn = turn.then(async () => upload(await files, worklist)).catch((error) => complain(`Could not add the photos: ${error.message}`));
  };
  for (const [button, picker] of [["add-photos", "photo-picker"], ["add-folder", "folder-picker"]]) {
    $(button).onclick = () => $(picker).click();
    $(picker).onchange = () => {
      enqueue([...$(picker).files].map((file) => [file.webkitRelativePath || file.name, file]));
      $(picker).value = "";
    };
  }
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dropping");
  };
  document.ondragleave = () => document.body.classList.remove("dropping");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("dropping");
    enqueue(filesIn([...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean)));
  };
  window.onbeforeunload = () => ($("progress").hidden ? null : "Photos are still being added.");
}

async function filesIn(entries, found = []) {
  for (const entry of entries) {
    try {
      if (entry.isFile) {
        found.push([entry.fullPath.slice(1), await new Promise((...settle) => entry.file(...settle))]);
        continue;
      }
      // A folder's entries come a hundred at a time.
      const reader = entry.createReader();
      for (let some; (some = await new Promise((...settle) => reader.readEntries(...settle))).length; ) await filesIn(some, found);
    } catch (error) {
      complain(`${entry.fullPath.slice(1)} was not added: ${error.message}`);
    }
  }
  return found;
}

async function upload(files, worklist) {
  if (!files.length) return;
  const [firstName] = files[0];
  const name = firstName.includes("/") ? firstName.split("/")[0] : `${files.length} ${files.length === 1 ? "file" : "files"}`;
  const batch = await call("POST", "batches", { name: name.slice(0, 200) });
  await worklist.load(batch.id);
  $("list").focus();
  Object.assign($("progress"), { hidden: false, max: files.length, value: 0 });
  const waiting = files.values();
  let [added, passedOver] = [0, 0];
  const send = async () => {
    for (const [path, file] of waiting) {
      try {
        if (file.size > MAX_FILE_BYTES) throw new Error(`it is over the limit of ${MAX_FILE_BYTES / 1e6} MB`);
        const form = new FormData();
        form.append("files", file, path);
        const [photo] = await call("POST", `batches/${batch.id}/photos`, form);
        if (photo) worklist.add(photo);
        photo ? added++ : passedOver++;
      } catch (error) {
        complain(`${path} was not added: ${error.message}`);
      }
      $("progress").value += 1;
    }
  };
  say(`Grading ${name}`);
  await Promise.all(Array.from({ length: AT_ONCE }, send));
  $("progress").hidden = true;
  worklist.showMostUrgentIfIdle();
  say(`Added ${added} of ${files.length}${passedOver ? `; not photos: ${passedOver}` : ""}`);
}
