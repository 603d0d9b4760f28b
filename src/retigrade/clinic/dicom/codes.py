"""The report's codes. Those that PS3.16 lists come from pydicom's copy of it."""

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

REPORT = codes.LN.DiagnosticImagingReport
FINDINGS = codes.LN.Findings
FINDING = codes.DCM.Finding
FINDING_SITE = codes.SCT.FindingSite
LATERALITY = codes.SCT.Laterality
EYE = codes.SCT.Eye
SIDES = {"left": codes.SCT.Left, "right": codes.SCT.Right}
PRESENCE = {True: codes.SCT.Present, False: codes.SCT.Absent, None: codes.SCT.Undetermined}
RECOMMENDATION = codes.DCM.Recommendation
CONCLUSION = codes.DCM.Conclusion
COMMENT = codes.DCM.Comment
SOURCE_IMAGE = codes.DCM.SourceImage
OBSERVER_TYPE, DEVICE, PERSON = codes.DCM.ObserverType, codes.DCM.Device, codes.DCM.Person
DEVICE_UID, DEVICE_NAME = codes.DCM.DeviceObserverUID, codes.DCM.DeviceObserverName
PERSON_NAME = codes.DCM.PersonObserverName
ALGORITHM_NAME, ALGORITHM_VERSION = codes.DCM.AlgorithmName, codes.DCM.AlgorithmVersion

# PS3.16 has none for retinopathy. These are the ones in the US quality measures CMS131 and CMS142: grades 1 to 4
# in the value set 2.16.840.1.113883.3.526.3.1283, and for grade 0, LOINC's answer in the ICDR scale's own words.
GRADES = (
    Code("LA18643-9", "LN", "No apparent retinopathy"),
    Code("312903003", "SCT", "Mild nonproliferative diabetic retinopathy"),
    Code("312904009", "SCT", "Moderate nonproliferative diabetic retinopathy"),
    Code("312905005", "SCT", "Severe nonproliferative diabetic retinopathy"),
    Code("59276001", "SCT", "Proliferative diabetic retinopathy"),
)
MACULAR_OEDEMA = Code("312912001", "SCT", "Diabetic macular edema")

#: A designator that starts with 99 is private (PS3.3, 8.2).
PRIVATE_SCHEME = "99RETIGRADE"
NOT_GRADED = {
    "ungradable": Code("UNGRADABLE", PRIVATE_SCHEME, "Could not be graded"),
    "missing": Code("NO-PHOTO", PRIVATE_SCHEME, "Not photographed"),
}
ACTIONS = {
    "urgent": Code("REFER-URGENT", PRIVATE_SCHEME, "Refer urgently to an eye specialist"),
    "refer": Code("REFER", PRIVATE_SCHEME, "Refer to an eye specialist"),
    "retake": Code("RETAKE", PRIVATE_SCHEME, "Repeat the photographs"),
    "routine": Code("ROUTINE", PRIVATE_SCHEME, "Routine screening"),
    "withdrawn": Code("WITHDRAWN", PRIVATE_SCHEME, "Earlier result withdrawn"),
}
