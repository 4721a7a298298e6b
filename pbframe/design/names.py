"""What a column's name suggests. A name may make the check stricter, or say which column is the unit."""

import re

_DONORS = ("donor", "patient", "subject", "individual", "participant", "volunteer", "person", "animal", "rat")
DONOR_WORDS = {*_DONORS, *(f"{word}s" for word in _DONORS), "mouse", "mice", "subj", "indiv", "pid"}
# donor_age describes a donor; it does not name one.
TRAIT_WORDS = {
    "age", "bmi", "condition", "diagnosis", "gender", "genotype", "group", "sex", "status", "strain", "type", "weight",
}  # fmt: skip
ID_WORDS = {"barcode", "code", "id", "identifier", "idx", "index", "label", "name", "no", "nr", "num", "number", "uuid"}


def words(name: str) -> list[str]:
    """`PatientID` and `patient_id` both hold the word patient."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_donor_like(name: str) -> bool:
    """Whether the column may name donors, which is reason enough to ask."""
    found = words(name)
    return bool(DONOR_WORDS.intersection(found)) and TRAIT_WORDS.isdisjoint(found)


def is_donor_id(name: str) -> bool:
    """Whether even numbers under this name are labels: PatientID, but not pct_mouse."""
    return is_donor_like(name) and (DONOR_WORDS | ID_WORDS).issuperset(words(name))


def names_donors(name: str) -> bool:
    """study_subject_id names donors; patient_response is a group of them."""
    return is_donor_like(name) and [word for word in words(name) if word not in ID_WORDS][-1] in DONOR_WORDS
