import os
import random
import socket
import struct
import time
from pathlib import Path

import psutil
import pytest
import zmq

from rlsched.chain import Actor, ChainError, Learner, LearnerLost, auth
from rlsched.chain.auth import SharedKey
from rlsched.chain.local.unix_socket import UnixEndpoint
from rlsched.chain.network.handshake import connect_to_learner
from rlsched.chain.network.wire import Packet, PacketType
from tests.support.chain_peer import SECRET, number_of, numbered
from tests.support.namespaces import can_make_nodes
from tests.support.processes import eventually, free_port, frozen


def shared_bytes():
    line = next(each for each in Path("/proc/meminfo").read_text().splitlines() if each.startswith("Shmem:"))
    return 1024 * int(line.split()[1])


def test_an_actor_that_is_stopped_or_killed_in_mid_write_blocks_nobody_and_is_replaced(rig):
    learner, steady = rig.pair()
    random_ = random.Random(0)
    counts = {}

    def take():
        rollout = learner.receive(timeout_s=30)
        assert number_of(rollout.data) == counts.setdefault(rollout.actor, 0)
        counts[rollout.actor] += 1
        return rollout.actor

    for number in range(1, 4):
        victim = rig.process("actor", learner.address, "--words", 2_000_000)
        while counts.get(number, 0) < 7:
            take()
        time.sleep(random_.random() / 300)
        with frozen(victim):
            steady.send(numbered(number - 1, 100))
            while take() != steady.number:
                pass
            victim.kill()
    assert counts[steady.number] == 3


@pytest.mark.parametrize("options", [[], ["--fork"]], ids=["alone", "with a forked child"])
def test_actors_notice_a_killed_learner_and_can_join_its_replacement(rig, options):
    address = f"127.0.0.1:{free_port()}"
    learner = rig.process("learner", address, "--count", 2, *options)
    actor = rig.actor(address)
    actor.send(numbered(0, 100))
    assert [learner.stdout.readline(), learner.stdout.readline()] == [address + "\n", "resting\n"]
    for child in psutil.Process(learner.pid).children():
        rig.stack.callback(child.kill)
    learner.kill()
    for call in (lambda: actor.fetch(newer_than=99, timeout_s=3), lambda: actor.send({})):
        with pytest.raises(LearnerLost, match="has died"):
            call()
    learner.wait()
    rig.learner(address).publish({})
    assert rig.actor(address).fetch(timeout_s=10).version == 1


def test_a_learner_that_raises_is_lost_and_not_closed(rig):
    learner, actor = rig.pair(queue_size=1)
    actor.send({})
    with pytest.raises(ZeroDivisionError), learner:
        raise ZeroDivisionError
    with pytest.raises(LearnerLost):
        actor.send({}, timeout_s=10)


def test_no_shared_memory_outlives_a_killed_job(local):
    names = set(Path("/dev/shm").iterdir())
    before = shared_bytes()
    learner = local.process("learner", "127.0.0.1:0", "--count", 14, "--words", 16_000_000)
    actor = local.process("actor", learner.stdout.readline().strip(), "--words", 16_000_000)
    assert learner.stdout.readline() == "resting\n"
    eventually(lambda: shared_bytes() > before + 150e6)
    for process in (learner, actor):
        process.kill()
    eventually(lambda: shared_bytes() < before + 20e6, 10)
    assert set(Path("/dev/shm").iterdir()) <= names


@pytest.mark.skipif(not can_make_nodes(), reason="needs the right to mount")
def test_a_tiny_dev_shm_does_not_matter(local):
    learner = local.learner()
    tiny = 'mount -t tmpfs -o size=4k none /dev/shm && exec "$@"'
    local.process(
        *("actor", learner.address, "--count", 8, "--words", 1_000_000),
        wrap=lambda *command: ["unshare", "--mount", "sh", "-c", tiny, "sh", *command],
    )
    assert [number_of(learner.receive(timeout_s=30).data) for _ in range(8)] == list(range(8))


def test_shared_memory_that_cannot_be_had_is_a_clear_error(local):
    limited = local.process(
        "actor", local.learner().address, wrap=lambda *command: ["prlimit", "--fsize=100000", *command]
    )
    assert "bytes of shared memory cannot be had (File too large)" in limited.communicate(timeout=30)[1]


@pytest.mark.parametrize(
    ("secret", "cause"), [("another secret, as long", "the secret is wrong"), (None, "it needs a secret")]
)
def test_an_actor_without_the_secret_is_turned_away(local, caplog, secret, cause):
    learner = local.learner()
    with pytest.raises(ChainError, match=cause):
        Actor(learner.address, secret=secret, timeout_s=20)
    eventually(lambda: "it has another secret" in caplog.text, 5)
    assert local.actor(learner.address).number == 0


def test_the_secret_may_come_from_a_file_by_way_of_the_environment(local, monkeypatch):
    monkeypatch.setenv("RLSCHED_CHAIN_SECRET", SECRET + "\n")
    with Actor(local.learner().address) as actor:
        assert actor.transport == "memory"


def test_on_a_node_too_both_sides_need_the_secret(local):
    learner = local.learner()
    with pytest.raises(OSError, match="does not know the secret"):
        UnixEndpoint(learner._config.session, "weights", SharedKey("another secret, as long")).connect(0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"address": "0.0.0.0:0"}, "needs a secret: set RLSCHED_CHAIN_SECRET"),
        ({"address": "7700"}, "an address is a host and a port"),
        ({"address": "127.0.0.1:99999"}, "an address is a host and a port"),
        ({"secret": "short"}, "at least 16 characters"),
        ({"secret": ""}, "at least 16 characters"),
        ({"queue_size": 0}, "queue_size must be a whole number from 1 to 128, not 0"),
        ({"queue_size": 129}, "queue_size must be"),
        ({"max_staleness": 1.5}, "max_staleness must be a whole number from 0 up"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(ChainError, match=cause):
        Learner(**options)


def test_a_taken_port_and_an_absent_learner_are_named(local):
    with pytest.raises(ChainError, match=r"cannot listen at .*Address already in use"):
        Learner(local.learner().address)
    with pytest.raises(TimeoutError, match=r"no learner answered at .* 0\.2 s: Connection refused"):
        Actor(f"127.0.0.1:{free_port()}", timeout_s=0.2)


def header(kind, size):
    return struct.pack("<BQQ", kind, 0, size)


EMPTY = (struct.pack("<I", 2) + b"{}").ljust(64, b"\0")


@pytest.mark.parametrize(
    ("packets", "cause"),
    [
        ([[b"nonsense"]], "not one of the chain's"),
        ([[header(99, 0), b""]], "not one of the chain's"),
        ([[header(PacketType.WEIGHTS, 64), EMPTY]], "may not send WEIGHTS"),
        ([[header(PacketType.ROLLOUT, 1 << 50), b"bomb"]], "the limit is 268,435,456"),
        ([[header(PacketType.ROLLOUT, 1000), b"\xff" * 50]], "cannot be expanded"),
        ([[header(PacketType.ROLLOUT, 64), b"\xff" * 64]], "claims a header"),
        ([[header(PacketType.ROLLOUT, 64), EMPTY]] * 5, "more rollouts than its queue holds"),
    ],
)
def test_a_malformed_frame_cuts_off_its_sender_alone(remote, caplog, packets, cause):
    learner, healthy = remote.pair()
    context = zmq.Context()
    remote.stack.callback(context.destroy, 0)
    faulty = connect_to_learner(context, learner.address, SharedKey(SECRET), 10)
    remote.stack.callback(faulty.socket.disable_monitor)
    for frames in packets:
        faulty.socket.send_multipart(frames)
    while (answer := Packet.parse(faulty.socket.recv_multipart(copy=False))).type is not PacketType.REFUSED:
        pass
    assert cause in bytes(answer.body).decode()
    assert "actor 1 is cut off" in caplog.text
    healthy.send({"x": 1})
    eventually(lambda: learner.receive(timeout_s=10).actor == healthy.number)


@pytest.mark.parametrize("record", [b"short", struct.pack("<qq", 10**6, 0), struct.pack("<qq", -4, 4096)])
def test_a_malformed_record_cuts_off_its_channel_alone(local, caplog, record):
    learner, healthy = local.pair()
    with UnixEndpoint(learner._config.session, "rollouts", SharedKey(SECRET)).connect(7) as channel:
        channel.send(record)
        with pytest.raises(TimeoutError):
            learner.receive(timeout_s=0.3)
    assert "actor 7 is cut off" in caplog.text
    healthy.send({})
    assert learner.receive(timeout_s=10).actor == healthy.number


def test_a_strangers_bytes_do_no_harm(rig):
    learner, actor = rig.pair()
    for noise in (b"GET / HTTP/1.1\r\n\r\n", random.Random(0).randbytes(5000)):
        with socket.create_connection(learner.address.split(":")) as stranger:
            stranger.sendall(noise)
    actor.send({"x": 1})
    assert learner.receive(timeout_s=10).data == {"x": 1}


def test_a_forked_child_is_told_to_make_its_own_and_disturbs_nothing(rig):
    learner, actor = rig.pair()
    if not (child := os.fork()):
        told = 0
        try:
            for call in (learner.receive, lambda: actor.send({})):
                with pytest.raises(ChainError, match="only in the process that made it"):
                    call()
                told += 1
            learner.close()
            actor.close()
            with Actor(learner.address, secret=SECRET) as own:
                own.send({"told": told})
        finally:
            os._exit(0)
    assert learner.receive(timeout_s=20).data == {"told": 2}
    os.waitpid(child, 0)
    actor.send({"x": 1})
    assert learner.receive(timeout_s=10).data == {"x": 1}


def test_with_no_secret_only_those_who_can_read_the_users_own_key_may_join(monkeypatch, tmp_path):
    monkeypatch.setattr(auth, "OWN_PASSWORD_FOLDER", tmp_path)
    with Learner() as learner:
        Actor(learner.address, timeout_s=20).close()
        (key,) = tmp_path.iterdir()
        assert key.stat().st_mode & 0o777 == 0o600
        key.unlink()  # The next actor then has another key, as another user would.
        with pytest.raises(ChainError, match="it needs a secret"):
            Actor(learner.address, timeout_s=20)
    key.chmod(0o644)
    with pytest.raises(ChainError, match="only you can read"):
        Learner()
