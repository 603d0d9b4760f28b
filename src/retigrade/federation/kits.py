"""Kits: a folder for each participant, with its mutual-TLS certificate and the coordinator's address."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from nvflare.lighter.utils import Identity, generate_cert, generate_keys, serialize_cert, serialize_pri_key
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from retigrade.errors import RetigradeError
from retigrade.federation.masking import common_name
from retigrade.federation.protocol import MOST_SITES
from retigrade.files import is_there, write_text

#: FLARE's name for the coordinator, which is also the name on its certificate.
SERVER = "server"
#: The name on the authority's certificate, and FLARE's for the project.
PROJECT = "retigrade"
COORDINATOR_FOLDER, AUTHORITY_FOLDER = "coordinator", "authority"

Command = Literal["serve", "join", "add-site"]

_KIT_FILE = "kit.json"
_SITE_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}"
_COMMANDS: dict[str, Command] = {SERVER: "serve", PROJECT: "add-site"}


class KitSettings(BaseModel):
    """kit.json."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = Field(1, le=1)
    name: str
    host: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*$")
    port: int = Field(ge=1, le=65535)
    #: In the coordinator's kit: the sites to wait for. In the authority's: the names that are taken.
    sites: list[str] = []


@dataclass(frozen=True)
class Kit:
    """A participant's folder."""

    folder: Path
    settings: KitSettings

    @property
    def authority(self) -> Path:
        """The only certificate that it trusts."""
        return self.folder / "rootCA.pem"

    @property
    def certificate(self) -> Path:
        """Its own."""
        names = {SERVER: "server.crt", PROJECT: self.authority.name}
        return self.folder / names.get(self.settings.name, "client.crt")

    @property
    def key(self) -> Path:
        """Its certificate's private key."""
        return self.certificate.with_suffix(".key")


def make_kits(out: Path, sites: Sequence[str], host: str, port: int, keep_authority: bool = False) -> None:
    """Write a kit for the coordinator and each site. Only with `keep_authority` can sites be added later."""
    check_site_names(sites)
    try:
        settings = KitSettings(name=SERVER, host=host, port=port, sites=list(sites))
    except ValidationError:
        raise RetigradeError(f"expected a host name or IPv4 address and a port, found {host!r} and {port}") from None
    _check_empty(out)
    key, public = generate_keys()
    # From yesterday, for clocks that are a little slow.
    begins, ends = (datetime.now(UTC) + timedelta(days=days) for days in (-1, 360))
    root = generate_cert(
        Identity(PROJECT), Identity(PROJECT), key, public, ca=True, not_valid_before=begins, not_valid_after=ends
    )
    _issue(Kit(out / COORDINATOR_FOLDER, settings), root, key)
    for site in sites:
        _issue(Kit(out / site, KitSettings(name=site, host=host, port=port)), root, key)
    if keep_authority:
        _write(Kit(out / AUTHORITY_FOLDER, settings.model_copy(update={"name": PROJECT})), root, root, key)


def add_site(authority: Path, site: str, out: Path) -> None:
    """Write one more site's kit into `out`. It expires with the others."""
    kit = open_kit(authority, "add-site")
    check_site_names(sites := [*kit.settings.sites, site])
    _check_empty(out)
    root = x509.load_pem_x509_certificate(kit.authority.read_bytes())
    new = Kit(out, KitSettings(name=site, host=kit.settings.host, port=kit.settings.port))
    _issue(new, root, load_pem_private_key(kit.key.read_bytes(), None))
    write_text(kit.folder / _KIT_FILE, kit.settings.model_copy(update={"sites": sites}).model_dump_json(indent=2))


def check_site_names(sites: Sequence[str]) -> None:
    """Raises RetigradeError for too few, too many, or a name that cannot be used."""
    if not 2 <= len(sites) <= MOST_SITES:
        raise RetigradeError(f"a federation takes 2 to {MOST_SITES} sites, found {len(sites)}")
    taken = {SERVER, PROJECT, COORDINATOR_FOLDER, AUTHORITY_FOLDER}
    for site in sites:
        if not re.fullmatch(_SITE_NAME, site) or site.lower() in taken:
            raise RetigradeError(
                f"cannot name a site {site!r}: use up to 48 letters, digits, - and _, and a name that is not taken"
            )
        taken.add(site.lower())


def open_kit(folder: Path, command: Command) -> Kit:
    """Raises RetigradeError unless it is a whole and current kit for that command."""
    try:
        kit = Kit(folder.resolve(), KitSettings.model_validate_json((folder / _KIT_FILE).read_bytes()))
        own, root = (x509.load_pem_x509_certificate(file.read_bytes()) for file in (kit.certificate, kit.authority))
        load_pem_private_key(kit.key.read_bytes(), None, unsafe_skip_rsa_key_validation=True)
    except (OSError, ValueError) as error:
        cause = f"{Path(error.filename).name}: {error.strerror}" if isinstance(error, OSError) else "it is damaged"
        maker = "init --keep-authority" if command == "add-site" else "init"
        raise RetigradeError(f"{folder} is not a whole kit from `retigrade federate {maker}`: {cause}") from None
    if (meant_for := _COMMANDS.get(kit.settings.name, "join")) != command:
        raise RetigradeError(f"{folder} is a kit for `retigrade federate {meant_for}`")
    try:
        own.verify_directly_issued_by(root)
    except InvalidSignature, ValueError, TypeError:
        raise RetigradeError(f"{kit.certificate}: this certificate is from another federation than its kit") from None
    if common_name(own.subject) != kit.settings.name:
        raise RetigradeError(f"{kit.certificate}: this certificate is not {kit.settings.name}'s")
    clock = f"this machine's clock says {(now := datetime.now(UTC)):%Y-%m-%d %H:%M} UTC"
    if now < own.not_valid_before_utc:
        raise RetigradeError(f"{folder} is valid from {own.not_valid_before_utc:%Y-%m-%d %H:%M}, but {clock}; set it")
    if now > own.not_valid_after_utc:
        raise RetigradeError(
            f"{folder} expired on {own.not_valid_after_utc:%Y-%m-%d}, and {clock}; the coordinator must init again"
        )
    return kit


def _check_empty(folder: Path) -> None:
    if is_there(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise RetigradeError(f"{folder} is not an empty folder; kits are never overwritten")


def _issue(kit: Kit, root: x509.Certificate, root_key: Any) -> None:
    key, public = generate_keys()
    period = {"not_valid_before": root.not_valid_before_utc, "not_valid_after": root.not_valid_after_utc}
    _write(
        kit,
        root,
        generate_cert(Identity(kit.settings.name, PROJECT), Identity(PROJECT), root_key, public, **period),
        key,
    )


def _write(kit: Kit, root: x509.Certificate, own: x509.Certificate, key: Any) -> None:
    kit.folder.mkdir(0o700, parents=True, exist_ok=True)
    write_text(kit.authority, serialize_cert(root).decode())
    write_text(kit.certificate, serialize_cert(own).decode())
    write_text(kit.key, serialize_pri_key(key).decode())
    write_text(kit.folder / _KIT_FILE, kit.settings.model_dump_json(indent=2) + "\n")
