"""`federate export-job` and `federate prepare`, for a FLARE deployment that already exists."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from retigrade.datasets.records import TableOptions
from retigrade.errors import RetigradeError
from retigrade.federation.flare.job import CONTROLLER, EXECUTOR, PLAN_FOLDER, SERVER_APP, SETTINGS_FILE, job_files
from retigrade.federation.join import Policy, check_site, site_photos
from retigrade.federation.plan import federated_recipe, write_plan
from retigrade.federation.protocol import MOST_SITES, fewest_in_a_sum
from retigrade.files import FolderKind, Location, output_folder, write_text
from retigrade.models.manifest import MANIFEST_FILE
from retigrade.models.saving import check_free
from retigrade.progress import log

_JOB = FolderKind("job", (f"{SERVER_APP}/{PLAN_FOLDER}/start/*", "meta.json"))


def export_job(
    out: Path,
    *,
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    from_model: Location | None = None,
    sites: Sequence[str] = (),
    masked: bool = True,
) -> None:
    """Write a job of settings and weights. It waits for all of `sites`, or takes whichever are connected."""
    if sites and not fewest_in_a_sum(masked) <= len(set(sites)) <= MOST_SITES:
        raise RetigradeError(f"expected {fewest_in_a_sum(masked)} to {MOST_SITES} sites, found {len(set(sites))}")
    chosen, start = federated_recipe(recipe, settings, from_model)
    with output_folder(out, _JOB) as staged:
        for name, text in job_files(sorted(set(sites)), len(set(sites)) or fewest_in_a_sum(masked)).items():
            write_text(staged / name, text)
        plan = staged / SERVER_APP / PLAN_FOLDER
        write_plan(plan, chosen, start, masked, Path("start") if start else None)
        if start:
            write_text(plan / "start" / MANIFEST_FILE, start.manifest.as_json())
            for name, contents in start.files.items():
                (plan / "start" / name).write_bytes(contents)


def prepare(
    kit: Path,
    data: Sequence[Path] = (),
    out: Path | None = None,
    *,
    table: TableOptions | None = None,
    policy: Policy | None = None,
    overwrite: bool = False,
) -> None:
    """Let the job run in a FLARE server's or site's kit. A site also gives its `data`, and gets the model in `out`."""
    is_site = (kit / "startup/fed_client.json").exists()
    if not is_site and not (kit / "startup/fed_server.json").exists():
        raise RetigradeError(f"{kit} is not a FLARE server's or site's kit: it has no startup/fed_client.json")
    if is_site != bool(data):
        raise RetigradeError(
            f"{kit} is " + ("a site's kit, so give its DATA" if is_site else "the server's: give no DATA")
        )
    own = kit / "local/resources.json"
    resources = json.loads((own if own.exists() else own.with_suffix(".json.default")).read_bytes())
    if is_site:
        out = out or kit / "model"
        check_free(out, overwrite)
        settings, _ = check_site(site_photos(data, table)[0], kit / "local", out, policy or Policy())
        settings = settings.model_copy(
            update={"data": [path.absolute() for path in data], "table": table, "overwrite": overwrite}
        )
        write_text(kit / SETTINGS_FILE, settings.model_dump_json(indent=2))
        # FLARE would send the server this site's errors, which can name patients.
        resources["allow_log_streaming"] = False
    allowed = [*resources.get("class_allow_list", []), EXECUTOR if is_site else CONTROLLER]
    write_text(own, json.dumps(resources | {"class_allow_list": list(dict.fromkeys(allowed))}, indent=2))
    log.info("%s now allows the job%s. Restart FLARE there.", own, ", and streams no logs" if is_site else "")
