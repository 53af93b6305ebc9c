"""Downloads the official KuaiRand-Pure and KuaiRec archives once, into Keras's cache."""

import contextlib
import dataclasses
import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import pandas as pd
import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.files import replace_file_atomically
from tfwatchtime.data.columns import ColumnRoles
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.data.log import Log
from tfwatchtime.data.reading import read_log

KUAIRAND_URL = "https://zenodo.org/records/10439422/files/KuaiRand-Pure.tar.gz"
KUAIRAND_MD5 = "0820331067a3784d9691136f772b35a7"
KUAIREC_URL = "https://zenodo.org/records/18164998/files/KuaiRec.zip"

_CAPTIONS_FILENAME = "kuairec_caption_category.csv"


@dataclasses.dataclass(frozen=True)
class PublicLog:
    """The files of a public data set, as `read_log` and the command line take them.

    Attributes:
        logs: the plays.
        side_tables: the tables about users and videos.
    """

    logs: tuple[Path, ...]
    side_tables: tuple[Path, ...]

    def read(
        self,
        *,
        valid: DataInput | bool | None = None,
        test: DataInput | bool | None = None,
        duration: str | None = None,
        watch_time: str | None = None,
        unit: str | None = None,
        user: str | None = None,
        item: str | None = None,
        time: str | Literal[False] | None = None,
        features: Sequence[str] = (),
        categorical: Sequence[str] = (),
        numeric: Sequence[str] = (),
        multi_valued: Sequence[str] = (),
        sequences: Sequence[str] = (),
        targets: Sequence[str] = (),
        recent: int | None = None,
        recent_delay: str | None = None,
        spelling: Spelling | None = None,
        columns: ColumnRoles | None = None,
        skip_checks: bool = False,
    ) -> Log:
        """Calls `read_log` on these files, with the same keywords.

        Returns:
            The `Log`, with its side tables joined.
        """
        return read_log(
            self.logs, join=self.side_tables,
            valid=valid, test=test, duration=duration, watch_time=watch_time, unit=unit, user=user, item=item,
            time=time, features=features, categorical=categorical, numeric=numeric, multi_valued=multi_valued,
            sequences=sequences, targets=targets, recent=recent, recent_delay=recent_delay, spelling=spelling,
            columns=columns, skip_checks=skip_checks,
        )  # fmt: skip


def kuairand_pure(
    *,
    random: bool = False,
    cache: str | os.PathLike[str] | None = None,
    url: str = KUAIRAND_URL,
    md5: str = KUAIRAND_MD5,
) -> PublicLog:
    """Downloads KuaiRand-Pure (Gao et al., CIKM 2022; CC BY-SA 4.0).

    The archive's file of video statistics is omitted, because its monthly averages leak the label.

    Args:
        random: whether to use the log of randomly shown videos instead of the two standard logs.
        cache: the directory for the download. By default, Keras's.
        url, md5: a mirror, and its archive's checksum.

    Returns:
        The unpacked files, whose `read` gives a `Log`.

    Raises:
        InputError: if the download fails, its checksum differs, or the archive lacks a file.
    """
    standard_logs = ["log_standard_4_08_to_4_21_pure.csv", "log_standard_4_22_to_5_08_pure.csv"]
    logs = ["log_random_4_22_to_5_08_pure.csv"] if random else standard_logs
    side_tables = ["user_features_pure.csv", "video_features_basic_pure.csv"]
    archive = _download_archive("KuaiRand-Pure.tar.gz", url, md5, cache)
    files = _extract_archive_members(archive, logs + side_tables)
    return PublicLog(files[: len(logs)], files[len(logs) :])


def kuairec(matrix: str = "small", *, cache: str | os.PathLike[str] | None = None, url: str = KUAIREC_URL) -> PublicLog:
    """Downloads KuaiRec (Gao et al., CIKM 2022; CC BY-SA 4.0). Its authors publish no checksum.

    Args:
        matrix: "small" (4.7M rows) or "big" (12.5M).
        cache: the directory for the download. By default, Keras's.
        url: a mirror.

    Returns:
        The unpacked files, whose `read` gives a `Log`.

    Raises:
        InputError: if `matrix` is unknown, the download fails, or the archive lacks a file.
    """
    if matrix not in ("small", "big"):
        raise InputError(f"matrix must be 'small' or 'big'; received {matrix!r}.")
    names = [f"{matrix}_matrix.csv", "user_features.csv", "item_categories.csv", _CAPTIONS_FILENAME]
    archive = _download_archive("KuaiRec.zip", url, None, cache)
    log, *side_tables, captions = _extract_archive_members(archive, names)
    categories = captions.with_suffix(".parquet")
    if not categories.exists():
        with replace_file_atomically(categories) as staging_path:
            kuairec_captions(captions).filter(regex="_id$").to_parquet(staging_path)
    return PublicLog((log,), (*side_tables, categories))


def kuairec_captions(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Reads KuaiRec's caption file, whose unquoted fields hold bare carriage returns.

    Args:
        path: the file `kuairec_caption_category.csv`.

    Returns:
        The file's columns, with a row for each video.
    """
    return pd.read_csv(path, lineterminator="\n", keep_default_na=False)


def _download_archive(name: str, url: str, md5: str | None, cache: str | os.PathLike[str] | None) -> Path:
    """Returns the path of the archive `name` in `cache`, after downloading it from `url` unless it is there."""
    default_cache = Path(os.environ.get("KERAS_HOME", "~/.keras"), "datasets")
    cache_directory = Path(cache or default_cache).expanduser().resolve()
    archive = cache_directory / name
    if archive.exists():
        return archive
    cache_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_directory) as staging_directory:
        try:
            file = tf.keras.utils.get_file(name, url, file_hash=md5, hash_algorithm="md5", cache_dir=staging_directory)
        except Exception as error:  # Keras raises the base class for network errors.
            raise InputError(f"Cannot download {url}: {error}") from error
        if not (tarfile.is_tarfile(file) or zipfile.is_zipfile(file)):
            raise InputError(
                f"The download from {url} is not a complete tar or zip archive. Check the URL and try again."
            )
        Path(file).replace(archive)
    return archive


def _extract_archive_members(archive: Path, names: list[str]) -> tuple[Path, ...]:
    """Extracts the members with the file names `names` beside `archive`, unless they are there, and returns the paths.

    Only the file name is used, so a path inside the archive is never written to.
    """
    output_directory = archive.with_name(archive.name.split(".")[0])
    output_directory.mkdir(exist_ok=True)
    missing_names = [name for name in names if not (output_directory / name).exists()]
    if missing_names:
        with _open_archive(archive) as (member_paths, open_member):
            paths_by_name = {PurePosixPath(path).name: path for path in member_paths}
            for name in missing_names:
                if name not in paths_by_name:
                    raise InputError(f"{archive} has no {name}. Delete it to download it again.")
                with (
                    open_member(paths_by_name[name]) as stream,
                    replace_file_atomically(output_directory / name) as staging_path,
                    staging_path.open("wb") as file,
                ):
                    shutil.copyfileobj(stream, file)
    return tuple(output_directory / name for name in names)


@contextlib.contextmanager
def _open_archive(archive: Path) -> Iterator[tuple[list[str], Callable[[str], Any]]]:
    """Opens a zip or tar archive, and yields its members' paths and a function that opens one as a binary file."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zip_file:
            yield zip_file.namelist(), zip_file.open
    else:
        with tarfile.open(archive) as tar_file:
            yield tar_file.getnames(), tar_file.extractfile
