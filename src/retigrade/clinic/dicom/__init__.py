"""DICOM on the network: photos in from cameras, structured reports out to the archive."""

from retigrade.extras import require_extra

require_extra("web", "pynetdicom", "highdicom")
