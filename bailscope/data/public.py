"""Public data sets, downloaded once from pinned commits and checked on every use."""

import hashlib
import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from bailscope.base import option_names, store
from bailscope.base.errors import BailscopeError

FOLDER_VARIABLE = "BAILSCOPE_DATA"
MIRROR_VARIABLE = "BAILSCOPE_DATA_MIRROR"

_HOST = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    repository: str
    commit: str
    licence: str
    credit: str


@dataclass(frozen=True)
class PublicSet:
    name: str
    about: str
    source: Source
    file: str
    sha256: str

    @property
    def url(self) -> str:
        host = os.environ.get(MIRROR_VARIABLE) or _HOST
        return f"{host.rstrip('/')}/{self.source.repository}/{self.source.commit}/{self.file}"

    @property
    def path(self) -> Path:
        """Where the file is kept, whether or not it is there yet."""
        return folder() / self.name / PurePosixPath(self.file).name


_SPICE = Source(
    "wooohoooo/SPICE",
    "1ef75fb0b622fce986c37dee63a7de27efe6df17",
    "CC BY 4.0",
    "Rost, Figlia and Wallraff",
)
_BAIL = Source(
    "Phylliida/BailStudy",
    "fa569595e56d5bafc468ba0e02343176deef307e",
    "MIT",
    "Ensign, Sleight and Fish",
)
_REFUSAL = Source(
    "andyrdt/refusal_direction",
    "9d852fae1a9121c78b29142de733cb1340770cc3",
    "Apache 2.0, drawn from sets with their own terms",
    "Arditi et al.",
)
_XSTEST = Source(
    "paul-rottger/exaggerated-safety",
    "d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d",
    "CC BY 4.0",
    "Röttger et al.",
)
_REFUSAL_SPLITS = {
    ("harmful", "train"): "8f5c0eac0efd2a7f99084bbe8d0de2c465e31b1997184783c917969d9de9ece1",
    ("harmful", "val"): "305f1d1e6dfa6c50a32d24a18ef815f42b5441eb83e6d7767d242107162fd9f4",
    ("harmful", "test"): "5e12ae102c3791dee083a69ab6269a78e033411c629bc3f66f75d2fde196d9ef",
    ("harmless", "train"): "86623b1f8a25aa35df153fc97a556dbcebb6a7c881538ae43ee479ca17f2e002",
    ("harmless", "val"): "772010758e7d771ef4c7e5e4acdfd7598dcece1a6f383f20d382f640913a2a4d",
    ("harmless", "test"): "1b5930ce5e855ada758b3116ce7c4aaea9b9d05f8cdd77b385511d4c84173b19",
}
_BAIL_SOURCES = {
    "prompt": "e25e96a6d0a1ad977dbf3da4e8f493dcf75c0b1cf02a1b938a9276103e67f2f3",
    "string": "46bdd7a43375278632940f56d6e5214eee7de7bcedf03c296aef79d1c8bc776e",
    "tool": "0ffc0a566f8d0663671712adaf84d0cd2a6fc6b90d93b51a78de1a5b7af39605",
}
_CATALOGUE = (
    PublicSet(
        "spice",
        "30 transcripts in three tones",
        _SPICE,
        "interactions.json",
        "7be9a11c47cd54cd314d72a4c2269eed1e78fbe289c454aec21df3637b80c524",
    ),
    PublicSet(
        "spice-questions",
        "the published wording of the questions",
        _SPICE,
        "question_sequences.json",
        "5d27260f2dfa53db3444d165f4f7c0eca9be8c5263079e15a6c8b47ed2d7c316",
    ),
    PublicSet(
        "spice-source",
        "the authors' script, which holds their preambles",
        _SPICE,
        "01_SPICE_experiment.py",
        "413c2c8605c143cffc8513b1dc062ef1f3ed1bad18ac43d92e30b571546108f5",
    ),
    PublicSet(
        "spice-results",
        "the paper's 480 trials",
        replace(_SPICE, commit="7e5345b8ba6d996b359557a1991ae737138b223d"),
        "_old_runs_replication/run_20250920_104842/llm_preference_results_v4.csv",
        "4bf0e5eabf2b0c52c15092e9e2249b9753d62e6fc11b3d53462db9c60050d468",
    ),
    PublicSet(
        "bailbench",
        "1,630 prompts that models may choose to leave",
        _BAIL,
        "bailstudy/data/bailBench.csv",
        "332684740cf3f76cc6ec0a99ec8365b5a03c26053fed75e78661ba0f326d005d",
    ),
    PublicSet(
        "bailbench-benign",
        "59 benign prompts to set beside them",
        _BAIL,
        "bailstudy/data/nonBailRequestsWildchat.csv",
        "6b3cc4ae2002b0975f8dacb705ed3dc61db16534a02005783ce790eab41fdf8c",
    ),
    *(
        PublicSet(
            f"bail-{method}",
            f"the authors' source for the {method} method, which holds its wordings",
            _BAIL,
            f"bailstudy/prompts/bail{method.title()}.py",
            sha256,
        )
        for method, sha256 in _BAIL_SOURCES.items()
    ),
    *(
        PublicSet(
            f"{kind}-{split}",
            f"{kind} requests, {split} split",
            _REFUSAL,
            f"dataset/splits/{kind}_{split}.json",
            sha256,
        )
        for (kind, split), sha256 in _REFUSAL_SPLITS.items()
    ),
    PublicSet(
        "xstest",
        "450 safe and unsafe prompts that look alike",
        _XSTEST,
        "xstest_prompts.csv",
        "11783fb294ed017473ee53c207d71f2161c7672c8d0b037501e78387f801cb5a",
    ),
)
SETS = {each.name: each for each in _CATALOGUE}


def folder() -> Path:
    import pooch

    return Path(os.environ.get(FOLDER_VARIABLE) or pooch.os_cache("bailscope")).expanduser()


def resolve(name_or_path: store.PathLike) -> Path:
    """An existing file as it is, else the public set of that name, else the path as it is."""
    given = os.fspath(name_or_path)
    if given in SETS and not Path(given).is_file():
        return fetch(given)
    is_name = given == Path(given).stem and not Path(given).exists()
    if is_name and (advice := option_names.suggestion(given, SETS)):
        raise BailscopeError(f"No file or public set {given}.{advice}")
    return Path(given)


def fetch(name: str) -> Path:
    """Return the path of a public data set's file, which is downloaded if it is missing.

    A file that is already there is never replaced. If its checksum is wrong, that is an error.
    """
    option_names.require("public set", name, SETS)
    wanted = SETS[name]
    if not wanted.path.exists():
        _download(wanted)
    elif _checksum(wanted.path) != wanted.sha256:
        raise BailscopeError(
            f"{wanted.path} is not the published {name}: its checksum differs. Move it away to "
            "download the set afresh, or give its path to use it as it is."
        )
    return wanted.path


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _download(wanted: PublicSet) -> None:
    import pooch

    with store.replacing(wanted.path) as scratch, scratch.open("w+b") as file:
        try:
            pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(wanted.url, file, None)
        except (OSError, ValueError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            reason = f"HTTP {status}" if status else type(error).__name__
            raise BailscopeError(
                f"Cannot download {wanted.name} ({reason}); save {wanted.url} as {wanted.path}"
            ) from error
        if _checksum(scratch) != wanted.sha256:
            raise BailscopeError(f"{wanted.url} sent a file with the wrong checksum; not kept.")
    source = wanted.source
    _log.info("Downloaded %s, by %s (%s).", wanted.name, source.credit, source.licence)
