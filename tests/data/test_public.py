"""The public data sets' loaders, on synthetic archives with the official layouts, served on loopback."""

import functools
import hashlib
import http.server
import shutil
import threading

import pytest

import tfwatchtime as wt


@pytest.fixture
def serve_archive(tmp_path, monkeypatch):
    """A function that serves an archive of files, and returns its URL and checksum."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)

    def create_archive(kind, directory, files):
        source = tmp_path / "source" / directory
        source.mkdir(parents=True)
        for name, text in files.items():
            (source / name).write_bytes(text.encode())
        archive = tmp_path / shutil.make_archive(str(tmp_path / "archive"), kind, tmp_path / "source")
        return f"http://127.0.0.1:{server.server_port}/{archive.name}", hashlib.md5(archive.read_bytes()).hexdigest()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield create_archive
        server.shutdown()


def format_log_csv(header, seed=0):
    log = wt.data.simulate(200, users=5, items=5, seed=seed)
    rows = (
        f"{row.user_id},{row.video_id},{row.watch_time * 1000:.0f},{row.duration * 1000:.0f},{row.time_ms},1"
        for row in log.itertuples()
    )
    return "\n".join([header, *rows])


def test_kuairand_is_verified_cached_and_omits_the_leaking_file(serve_archive, tmp_path):
    header = "user_id,video_id,play_time_ms,duration_ms,time_ms,tab"
    files = {
        "log_standard_4_08_to_4_21_pure.csv": format_log_csv(header),
        "log_standard_4_22_to_5_08_pure.csv": format_log_csv(header, 1),
        "log_random_4_22_to_5_08_pure.csv": format_log_csv(header, 2),
        "user_features_pure.csv": "user_id,register_days\n1,30\n",
        "video_features_basic_pure.csv": 'video_id,tag\n1,"3,17"\n',
        "video_features_statistic_pure.csv": "video_id,play_duration\n1,9\n",
    }
    url, md5 = serve_archive("gztar", "KuaiRand-Pure/data", files)
    with pytest.raises(wt.InputError, match="hash"):
        wt.data.kuairand_pure(cache=tmp_path / "cache", url=url)
    log = wt.data.kuairand_pure(cache=tmp_path / "cache", url=url, md5=md5).read()
    assert sum(log.rows.values()) == 400
    assert [feature.name for feature in log.schema.features] == ["user_id", "video_id", "tab"]
    assert [feature.name for side in log.schema.sides for feature in side.features] == ["register_days", "tag"]
    cached = wt.data.kuairand_pure(random=True, cache=tmp_path / "cache", url=f"{url}.gone")
    assert [file.name for file in cached.logs] == ["log_random_4_22_to_5_08_pure.csv"]


@pytest.mark.parametrize("directory", ["KuaiRec/data", "KuaiRec 2.0/data"])
def test_kuairec_captions_keep_carriage_returns(serve_archive, tmp_path, directory):
    files = {
        "small_matrix.csv": format_log_csv("user_id,video_id,play_duration,video_duration,timestamp,watch_ratio"),
        "user_features.csv": "user_id,register_days\n1,30\n",
        "item_categories.csv": 'video_id,feat\n1,"[3, 17]"\n',
        "kuairec_caption_category.csv": "video_id,caption,first_level_category_id\n1,第一行\r第二行,8\n2,NA,9\n",
    }
    dataset = wt.data.kuairec(cache=tmp_path / "cache", url=serve_archive("zip", directory, files)[0])
    log = dataset.read()
    assert log.side_tables[-1]["first_level_category_id"].tolist() == [8, 9]
    assert "watch_ratio" not in str(log.schema)
    captions = wt.data.kuairec_captions(dataset.logs[0].with_name("kuairec_caption_category.csv"))
    assert captions.caption.tolist() == ["第一行\r第二行", "NA"]


def test_failed_download_is_reported_and_not_cached(serve_archive, tmp_path):
    url = serve_archive("zip", "KuaiRec/data", {})[0]
    with pytest.raises(wt.InputError, match="Cannot download"):
        wt.data.kuairec(cache=tmp_path / "cache", url=f"{url}.gone")
    assert not list((tmp_path / "cache").iterdir())
