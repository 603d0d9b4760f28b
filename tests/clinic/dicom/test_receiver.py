import errno
import socket
import ssl
from contextlib import contextmanager

import numpy as np
import pytest
from clinic_rig import eventually
from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.sop_class import Verification
from samples import run

from retigrade.clinic import limits
from retigrade.clinic.dicom import receiver
from retigrade.clinic.dicom.connections import Door
from retigrade.clinic.dicom.peers import Archive, Certificates, Sender
from retigrade.clinic.dicom.receiver import receiving
from retigrade.clinic.grading import grade_waiting
from retigrade.datasets.names import compile_name_pattern
from retigrade.errors import RetigradeError

PHOTO = uid.OphthalmicPhotography8BitImageStorage


@contextmanager
def camera(port, title="CAMERA", tls=None, offers=((PHOTO, [uid.JPEGBaseline8Bit]),)):
    entity = AE(title)
    entity.add_requested_context(Verification)
    for kind, syntaxes in offers:
        entity.add_requested_context(kind, syntaxes)
    association = entity.associate("127.0.0.1", port, ae_title="RETIGRADE", tls_args=tls and (tls, "127.0.0.1"))
    try:
        yield association
    finally:
        association.release()


def is_let_in(port, **options):
    with camera(port, **options) as association:
        return association.is_established and association.send_c_echo().get("Status") == 0


def test_success_means_that_the_photo_is_in_the_store_and_only_once(store, shoot):
    photo = shoot()
    with receiving(store, Door(0)) as port, camera(port) as association:
        assert association.send_c_echo().Status == 0
        for _ in range(2):
            assert association.send_c_store(photo).Status == 0
            assert store.waiting() == 1
    (kept,) = (file for file in (store.folder / "photos").rglob("*") if file.is_file())
    assert dcmread(kept).PixelData == photo.PixelData


def test_a_pattern_for_file_names_never_outranks_the_cameras_patient(store, shoot, grader):
    store.name_pattern = compile_name_pattern(r"(?P<patient>\d+).*")
    with receiving(store, Door(0)) as port, camera(port) as association:
        association.send_c_store(shoot("P77"))
    grade_waiting(store, grader, waiting := store.next_waiting())
    assert store.photo(waiting.id).acquisition.patient == "P77"


@pytest.mark.parametrize(
    ("error", "said"), [(OSError(errno.ENOSPC, "No space"), "disk"), (limits.QueueFullError("full"), "again later")]
)
def test_a_photo_that_is_not_saved_is_not_acknowledged(store, shoot, monkeypatch, error, said):
    def accept(*_, **__):
        raise error

    monkeypatch.setattr(receiver, "_SECONDS_TO_WAIT_FOR_ROOM", 0)
    with receiving(store, Door(0)) as port, camera(port) as association:
        with monkeypatch.context() as patched:
            patched.setattr(store, "accept", accept)
            answer = association.send_c_store(shoot())
        assert answer.Status == 0xA700
        assert said in answer.ErrorComment
        assert association.send_c_store(shoot()).Status == 0


def test_the_size_limit_is_for_each_photo_and_ends_only_that_connection(store, shoot, monkeypatch, caplog):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1_000_000)
    with receiving(store, Door(0)) as port:
        with camera(port) as association:
            for _ in range(3):
                assert association.send_c_store(shoot(ICCProfile=bytes(900_000))).Status == 0
            assert not association.send_c_store(shoot(ICCProfile=bytes(3_000_000)))
        assert is_let_in(port)
    assert store.waiting() == 3
    assert "over the limit of 1 MB" in caplog.text


def test_connections_past_the_limit_are_told_to_come_back(store, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REQUESTS", 1)
    with receiving(store, Door(0)) as port:
        with camera(port) as first:
            assert first.is_established
            assert not is_let_in(port)
        eventually(lambda: is_let_in(port))


def test_the_camera_keeps_its_own_choice_of_what_can_be_read(store):
    offers = [
        (PHOTO, [uid.MPEG2MPML, uid.JPEGBaseline8Bit, uid.ExplicitVRLittleEndian]),
        (uid.VLPhotographicImageStorage, [uid.ImplicitVRLittleEndian, uid.JPEGBaseline8Bit]),
        (uid.EnhancedSRStorage, [uid.ImplicitVRLittleEndian]),
    ]
    with receiving(store, Door(0)) as port, camera(port, offers=offers) as association:
        agreed = [context.transfer_syntax[0] for context in association.accepted_contexts[1:]]
    assert agreed == [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian]


def test_a_large_uncompressed_photo_arrives_whole(store, shoot):
    photo, pixels = shoot(), np.random.default_rng(0).integers(0, 256, (1000, 1500, 3), np.uint8)
    del photo.PixelData
    photo.set_pixel_data(pixels, "RGB", 8)
    offers = [(PHOTO, [uid.ImplicitVRLittleEndian])]
    with receiving(store, Door(0)) as port, camera(port, offers=offers) as association:
        assert association.send_c_store(photo).Status == 0
    (kept,) = (file for file in (store.folder / "photos").rglob("*") if file.is_file())
    assert np.array_equal(dcmread(kept).pixel_array, pixels)


@pytest.mark.parametrize(
    ("allowed", "is_in"),
    [
        (["CAMERA@127.0.0.1"], True),
        (["127.0.0.0/8"], True),
        (["OTHER@127.0.0.1"], False),
        (["127.0.0.2"], False),
        (["CAMERA@127.0.0.2", "OTHER@127.0.0.1"], False),
    ],
)
def test_only_listed_senders_are_let_in(store, allowed, is_in):
    with receiving(store, Door(0, senders=tuple(map(Sender.parse, allowed)))) as port:
        assert is_let_in(port) == is_in


def test_tls_needs_a_known_certificate_and_a_silent_caller_stalls_nobody(store, certificates):
    def client(name):
        context = ssl.create_default_context(cafile=certificates["ours"][0])
        context.load_cert_chain(*certificates[name])
        return context

    tls = Certificates(*certificates["ours"], senders_ca=certificates["theirs"][0]).for_receiving()
    with receiving(store, Door(0, tls=tls)) as port, socket.create_connection(("127.0.0.1", port)):
        assert not is_let_in(port)
        assert not is_let_in(port, tls=client("stranger"))
        assert is_let_in(port, tls=client("theirs"))


def test_a_port_in_use_is_named(store):
    with receiving(store, Door(0)) as port, pytest.raises(RetigradeError, match=f"127.0.0.1:{port}"):
        receiving(store, Door(port)).__enter__()


def test_listening_beyond_loopback_needs_a_list_of_senders():
    with pytest.raises(RetigradeError, match="--dicom-allow"):
        Door(104, "0.0.0.0")


def test_an_option_that_would_do_nothing_is_refused_before_anything_starts(tmp_path):
    done = run("serve", "--store", tmp_path / "store", "--dicom-allow", "127.0.0.1")
    assert (done.returncode, "needs --dicom-port" in done.stderr) == (2, True)
    assert not (tmp_path / "store").exists()


def test_peers_are_read_or_refused():
    assert Archive.parse("MY PACS@[::1]:104") == Archive("MY PACS", "::1", 104)
    assert Sender.parse("10.0.0.0/8").is_at("::ffff:10.1.2.3")
    for text in ("localhost:104", "A@localhost", "A@localhost:0", "A" * 17 + "@localhost:1", " @localhost:1", ""):
        with pytest.raises(RetigradeError, match="AE@HOST:PORT"):
            Archive.parse(text)
    with pytest.raises(RetigradeError, match="IP address"):
        Sender.parse("CAMERA1")
