"""Writing so that a kill or an error leaves the old output whole, and opening what was written."""

from clef.outputs.disk import explaining_full_disk
from clef.outputs.files import TABLE_SUFFIXES, check_output, replacing_file, write_table
from clef.outputs.folders import check_folder, replacing_folder, unfinished_folder
from clef.outputs.manifests import MANIFEST, kind_of, newest, read_manifest, write_manifest

__all__ = [
    "MANIFEST",
    "TABLE_SUFFIXES",
    "check_folder",
    "check_output",
    "explaining_full_disk",
    "kind_of",
    "newest",
    "read_manifest",
    "replacing_file",
    "replacing_folder",
    "unfinished_folder",
    "write_manifest",
    "write_table",
]
