"""The words by which a record says that a treatment did not happen, as regular expressions."""

NEGATED = r"(not|non)[ _-]?(given|admin\w*|done|taken|started|applied|performed|dispensed)"
WITHHELD = (
    r"(with)?held|hold|refused|declined|missed|omitted|skipped|cancel+ed|voided|rewritten|"
    r"(entered[ _-])?in[ _-]error"
)
# In a status, such a word may stand anywhere.
NOT_GIVEN = rf"(?i)(^|[\W_])({NEGATED}|{WITHHELD})($|[\W_])"
