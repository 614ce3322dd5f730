"""Evaluation and training on a two-node Ray cluster that uses only the loopback interface."""

import importlib.util
import os
import secrets
import socket
import time

import pytest

import baselines
from baselines.benchmark.parallel import parallel_map

pytestmark = pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs Ray")


@pytest.fixture(scope="module")
def address():
    """A cluster of two one-core nodes that talks to nothing but this machine's loopback.

    The patches disable the outbound connections in Ray 2.61's source. Check again on an upgrade.
    """
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("RAY_", "TPU_", "OTEL_"))]:
            patch.delenv(name)  # these can name hosts to send events and metrics to
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Ray would otherwise store a token in the home directory.
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        # A process would otherwise find its own address by aiming a socket at a public DNS server.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray
        from ray.cluster_utils import Cluster

        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # if imported before
        # Even with the dashboard and statistics off, this process asks which cloud it is in.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(
                    num_cpus=1,
                    node_ip_address="127.0.0.1",
                    include_dashboard=False,
                    no_monitor=True,  # the autoscaler
                    resources={"TPU": 0},  # on finding one, Ray asks Google's metadata server
                )
            yield cluster.address
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.mark.usefixtures("address")
def test_unreachable_address_fails_fast(monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ValueError, match="no Ray cluster answers"):
            list(parallel_map(abs, [1], ray=f"127.0.0.1:{unlistened_socket.getsockname()[1]}"))


def test_both_nodes_receive_work(address, tmp_path):
    def get_node_id(_):
        import ray

        name = ray.get_runtime_context().get_node_id()
        (tmp_path / name).touch()
        for _ in range(600):  # hold this node's one core until the other has started too
            if len(list(tmp_path.iterdir())) == 2:
                break
            time.sleep(0.1)
        return name

    assert len(set(parallel_map(get_node_id, range(2), ray=address))) == 2


def test_results_equal_single_process(address):
    parent_pid = os.getpid()
    problem = {"env_id": "UncertainSearchTeam-v0", "episodes": 80, "seed": 1, "n_agents": 2}
    remote = baselines.evaluate(
        ["nominal", lambda _: int(os.getpid() != parent_pid)], ray=address, **problem
    )
    local = baselines.evaluate(["nominal", lambda _: 1], workers=1, **problem)
    assert remote.returns.tolist() == local.returns.tolist()


def test_worker_error_keeps_its_type(address):
    with pytest.raises(ValueError, match=r"^action must be"):
        baselines.evaluate(lambda _: 7, episodes=2, ray=address)


def test_training_seeds_equal_single_process(address, tmp_path, monkeypatch):
    from train.cli import app

    monkeypatch.chdir(tmp_path)
    tiny = ["--seeds=2", "--steps=2048", "--hyper=num_envs=16", "--hyper=batch_size=256"]
    for options in (["--out=remote", f"--ray={address}"], ["--out=local", "--workers=1"]):
        assert not app([*tiny, *options], standalone_mode=False)
    for seed in ("seed-0", "seed-1"):
        remote, local = (tmp_path / out / seed / "weights.npz" for out in ("remote", "local"))
        assert remote.read_bytes() == local.read_bytes()
