"""Compiled code: kept between processes, bounded in memory and on disk, and never stale."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import special

import vbem
from vbem.inference import code_cache, compiled, machine
from vbem.models import source
from vbem.models.distributions.special import digamma, gammaln, negative_exp, positive_log

TRACES = []


@compiled.compiled(on="rows")
def scaled(values, *, factor):
    TRACES.append(1)
    return {"values": values * factor, "signs": values > 0}


def forget():
    compiled._held.clear()
    TRACES.clear()


def test_kept_code_needs_no_trace_and_a_damaged_entry_is_replaced(code_folder):
    scaled(np.ones(3), factor=2)
    (entry,) = code_folder.iterdir()
    whole = entry.read_bytes()
    for damaged in (whole, b"", whole[:-50], whole[:200] + bytes(8) + whole[208:]):
        entry.write_bytes(damaged)
        for traces in (damaged != whole, 0):
            forget()
            result = scaled(np.arange(3.0), factor=2)
            assert result["values"].tolist() == [0, 2, 4] and result["signs"].tolist() == [False, True, True]
            assert len(TRACES) == traces
    assert scaled(np.ones(3), factor=3)["values"][0] == 3


def test_code_traced_after_an_upgrade_is_not_kept_under_the_name_of_either_version(code_folder, monkeypatch):
    with monkeypatch.context() as upgrade:
        upgrade.setattr(source, "digest", lambda: "upgraded")
        scaled(np.ones(3), factor=2)
    for version in (source.AT_IMPORT, "upgraded"):
        forget()
        monkeypatch.setattr(source, "digest", lambda version=version: version)
        monkeypatch.setattr(source, "AT_IMPORT", version)
        scaled(np.ones(3), factor=2)
        assert TRACES


def test_settings_for_debugging_jax_do_not_break_a_fit(code_folder):
    rows = np.random.default_rng(0).normal(size=(60, 2)) + 9 * (np.arange(60) // 30)[:, None]
    with jax.disable_jit(), jax.numpy_rank_promotion("raise"):
        assert vbem.HMM(2).fit(rows).segments()["start"].tolist() == [0, 30]


def test_code_that_was_removed_can_be_kept_again_beside_that_of_jax(code_folder):
    for removes in (True, False, False):
        forget()
        assert scaled(np.ones(2), factor=9)["values"].sum() == 18
        if removes:
            next(code_folder.iterdir()).unlink()


def test_programs_that_differ_only_deep_in_their_data_do_not_share_code(code_folder):
    for value in (1.0, 2.0):
        table = np.ones(5000)
        table[2500] = value
        assert compiled.compiled(on="rows")(lambda x, table=table: (x * table).sum())(1.0) == 4999 + value


def test_memory_and_disk_keep_only_what_was_used_last(code_folder, monkeypatch):
    scaled(np.ones(1), factor=1)
    size = next(code_folder.iterdir()).stat().st_size
    (code_folder / "notes.txt").write_text("not ours")
    monkeypatch.setattr(code_cache, "_most_bytes", lambda: 3.9 * size)
    monkeypatch.setattr(compiled, "MOST_HELD", 2)
    for factor in range(2, 8):
        scaled(np.ones(1), factor=factor)
    assert len(compiled._held) == 2 and 2 <= len(list(code_folder.glob("*.vbem"))) <= 4
    assert (code_folder / "notes.txt").exists()
    forget()
    scaled(np.ones(1), factor=7)
    assert not TRACES


def test_a_folder_that_cannot_be_written_costs_only_time(code_folder):
    code_folder.write_text("a file is in the way")
    assert scaled(np.ones(1), factor=5)["values"] == 5


SCRIPT = """
import sys, jax, numpy as np
settings, compilations = dict(jax.config.values), []
listen = jax.monitoring.register_event_duration_secs_listener
listen(lambda name, *_, **__: compilations.append("backend" in name))
import vbem
n = int(sys.argv[1])
model = vbem.GMM(2).fit(np.random.default_rng(0).normal(size=(n, 2)) + 9 * (np.arange(n) % 2)[:, None])
assert all(jax.config.values[name] == value for name, value in settings.items())
assert "optax" not in sys.modules
print(sum(compilations), np.bincount(model.labels_).min())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is set through XDG_CACHE_HOME")
def test_a_new_process_compiles_nothing_after_any_small_table_of_as_many_columns(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT, n], env=env | {"XDG_CACHE_HOME": str(tmp_path)}
        )
        for n in ("3000", "100")
    )
    assert int(first.split()[0]) > 0 and second.split() == [b"0", b"50"]
    assert list((tmp_path / "vbem").iterdir())


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "4096"}),
        ("0::/job/step", {"job/memory.max": "4096", "job/step/memory.max": "max"}),
        ("5:cpu,cpuacct:/x\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
def test_the_memory_limit_is_the_containers(membership, files, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    assert machine.memory() > 4096
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.memory() == 4096


def test_the_special_functions_and_their_slopes_match_scipy():
    x = np.append(np.geomspace(1e-100, 1e100, 400), np.linspace(0.01, 20, 2000))
    with compiled.exact():
        slopes = [jax.vmap(jax.grad(f))(x[100:]) for f in (gammaln, digamma)]
        np.testing.assert_allclose(positive_log(jax.numpy.asarray(x**3)), np.log(x**3), 1e-15, 1e-16)
        logs = jax.numpy.asarray(np.r_[0, -x[x < 700], -707.9, -800, -np.inf, np.nan])
        np.testing.assert_allclose(jax.jit(negative_exp)(logs), np.exp(logs), 1e-15, equal_nan=True)
        np.testing.assert_allclose(jax.vmap(jax.grad(negative_exp))(logs[:-4]), np.exp(logs[:-4]), 1e-13)
        np.testing.assert_allclose(gammaln(x), special.gammaln(x), 1e-14, 2e-14)
        np.testing.assert_allclose(digamma(x), special.digamma(x), 1e-14, 1e-14)
    np.testing.assert_allclose(
        slopes, [special.digamma(x[100:]), special.polygamma(1, x[100:])], 1e-12, 1e-14
    )
