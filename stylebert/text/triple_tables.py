"""The tables that pass between the triples task and its head. Places count a window's tokens, [CLS] being 0."""

from enum import IntEnum

# A row for each pair of mentions. MEANT is 0 if the pair only has the names of a labelled one, and so is neither right
# nor wrong. PARTIAL is 1 in every row of a text whose pairs are not all labelled.
LabelColumn = IntEnum(
    "LabelColumn", "HEAD_FIRST HEAD_LAST TAIL_FIRST TAIL_LAST RELATION HEAD_TYPE TAIL_TYPE MEANT PARTIAL", start=0
)
FoundColumn = IntEnum("FoundColumn", "HEAD_FIRST HEAD_LAST TAIL_FIRST TAIL_LAST SIGNATURE PROBABILITY", start=0)
