"""Kits: a folder for each participant, with its mutual-TLS certificate and the coordinator's address."""

import io
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from nvflare.lighter.constants import CtxKey
from nvflare.lighter.entity import Project
from nvflare.lighter.impl.cert import CertBuilder
from nvflare.lighter.impl.workspace import WorkspaceBuilder
from nvflare.lighter.provisioner import Provisioner
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from retigrade.errors import RetigradeError

#: FLARE's name for the coordinator, which is also the name on its certificate.
SERVER = "server"
COORDINATOR_FOLDER = "coordinator"
MOST_SITES = 100
_KIT_FILE = "kit.json"
_SITE_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}"


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = Field(1, le=1)
    name: str
    host: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*$")
    port: int = Field(ge=1, le=65535)
    #: In the coordinator's kit: who may take part.
    sites: list[str] = []


@dataclass(frozen=True)
class Kit:
    folder: Path
    card: Card

    @property
    def authority(self) -> Path:
        return self.folder / "rootCA.pem"

    @property
    def certificate(self) -> Path:
        return self.folder / ("server.crt" if self.card.name == SERVER else "client.crt")

    @property
    def key(self) -> Path:
        return self.certificate.with_suffix(".key")


def make_kits(out: Path, sites: Sequence[str], host: str, port: int) -> None:
    """The authority's key is not kept, so nobody can be added later."""
    check_site_names(sites)
    try:
        card = Card(name=SERVER, host=host, port=port, sites=list(sites))
    except ValidationError:
        raise RetigradeError(f"expected a host name or IPv4 address and a port, found {host!r} and {port}") from None
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise RetigradeError(f"{out} is not an empty folder; kits are never overwritten")
    project = Project("retigrade", "")
    project.set_server(SERVER, "retigrade", {})
    for site in sites:
        project.add_client(site, "retigrade", {})
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch, redirect_stdout(io.StringIO()):
        made = Provisioner(scratch, [WorkspaceBuilder(), CertBuilder()]).provision(project)
        if made.get(CtxKey.BUILD_ERROR):
            raise RetigradeError(f"could not make the certificates in {out}")
        for name in (SERVER, *sites):
            folder = out / (COORDINATOR_FOLDER if name == SERVER else name)
            kit = Kit(folder, card if name == SERVER else Card(name=name, host=host, port=port))
            folder.mkdir(mode=0o700)
            for file in (kit.authority, kit.certificate, kit.key):
                shutil.copy(Path(made[CtxKey.CURRENT_PROD_DIR], name, "startup", file.name), file)
            (folder / _KIT_FILE).write_text(kit.card.model_dump_json(indent=2) + "\n")


def check_site_names(sites: Sequence[str]) -> None:
    if not 2 <= len(sites) <= MOST_SITES:
        raise RetigradeError(f"a federation takes 2 to {MOST_SITES} sites, found {len(sites)}")
    taken = {SERVER, COORDINATOR_FOLDER, "retigrade"}
    for site in sites:
        if not re.fullmatch(_SITE_NAME, site) or site.lower() in taken:
            raise RetigradeError(
                f"cannot name a site {site!r}: use up to 48 letters, digits, - and _, and a name that is not taken"
            )
        taken.add(site.lower())


def open_kit(folder: Path, of_coordinator: bool) -> Kit:
    try:
        kit = Kit(folder.resolve(), Card.model_validate_json((folder / _KIT_FILE).read_bytes()))
        own, authority = (
            x509.load_pem_x509_certificate(file.read_bytes()) for file in (kit.certificate, kit.authority)
        )
    except (OSError, ValueError) as error:
        cause = f"{Path(error.filename).name}: {error.strerror}" if isinstance(error, OSError) else "it is damaged"
        raise RetigradeError(f"{folder} is not a whole kit from `retigrade federate init`: {cause}") from None
    if (kit.card.name == SERVER) != of_coordinator:
        raise RetigradeError(f"{folder} is a kit for `retigrade federate {'join' if of_coordinator else 'serve'}`")
    try:
        own.verify_directly_issued_by(authority)
    except (InvalidSignature, ValueError, TypeError):
        raise RetigradeError(f"{kit.certificate}: this certificate is from another federation than its kit") from None
    if own.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value != kit.card.name:
        raise RetigradeError(f"{kit.certificate}: this certificate is not {kit.card.name}'s")
    if own.not_valid_after_utc < datetime.now(UTC):
        raise RetigradeError(f"{folder} expired on {own.not_valid_after_utc:%Y-%m-%d}; the coordinator must init again")
    return kit
