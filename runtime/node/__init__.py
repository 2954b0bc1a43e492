"""A DICOM node: films from modalities go through a spool, and their reports go to a PACS."""
