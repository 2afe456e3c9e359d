"""The content-addressed store: stage hashes, manifests, atomic writes and locks."""

from fugaku_llm.store.artifact import RESULTS, Artifact, digest_of
from fugaku_llm.store.atomic import STORE, atomic_path, read_json, write_json
from fugaku_llm.store.fingerprints import fingerprint_files, sha256_of_file

__all__ = [
    "RESULTS",
    "STORE",
    "Artifact",
    "atomic_path",
    "digest_of",
    "fingerprint_files",
    "read_json",
    "sha256_of_file",
    "write_json",
]
