"""A second reader of the wire, which knows only docs/protocol.md."""

import re
import struct
from collections import defaultdict

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from harness import APP, ENCRYPTED, MARKER, MIB, PLUGIN, env, fault, run
from packets import tcp_segments

HANDSHAKE, RECORD = 1, 3
READY, CLOSE = 32, 33


def streams(wire):
    """The bytes between hosts a and b, by (source, destination)."""
    found = defaultdict(bytearray)
    for source, destination, offset, data in tcp_segments(wire):
        if {source[0], destination[0]} == {"10.77.0.1", "10.77.0.2"}:
            stream = found[source, destination]
            stream.extend(bytes(max(0, offset - len(stream))))
            stream[offset : offset + len(data)] = data
    return found


def frames(stream):
    start = 0
    while start < len(stream):
        header = bytes(stream[start : start + 3])
        kind, length = divmod(int.from_bytes(header, "little"), 1 << 20)
        yield kind, header, bytes(stream[start + 3 : start + 3 + length])
        start += 3 + length


def open_records(stream, secret, key_length, rekey_log2):
    """Returns the messages, and how many keys they took."""
    messages, epochs, blocks_left = [], 0, 0
    records = (frame for frame in frames(stream) if frame[0] == RECORD)
    for counter, (_, header, body) in enumerate(records):
        blocks = 1 + (len(body) - 16 + 15) // 16
        if blocks > blocks_left:
            epoch = HKDFExpand(SHA256(), 76, b"ucx-crypto epoch").derive(secret)
            secret, key, iv = epoch[:32], epoch[32 : 32 + key_length], epoch[64:]
            blocks_left, epochs = 2**rekey_log2 // 16, epochs + 1
        blocks_left -= blocks
        nonce = (int.from_bytes(iv, "big") ^ counter).to_bytes(12, "big")
        messages.append(AESGCM(key).decrypt(nonce, body, header))
    return messages, epochs


def psk_identity(hello):
    """In a ClientHello's last extension: one 19-byte identity and one binder."""
    return struct.unpack("<BBBQQ", hello[-(19 + 4 + 2 + 1 + 48) :][:19])


@pytest.mark.parametrize(
    ("cipher", "number", "key_length"), [("aes256gcm", 0, 32), ("aes128gcm", 1, 16)]
)
def test_opens_a_captured_stream_across_rekeys(
    cluster, home, cipher, number, key_length
):
    settings = env(UCX_CRYPTO_REKEY="1m", UCX_CRYPTO_CIPHER=cipher)
    result = cluster.job(
        *settings, *fault("reveal"), *ENCRYPTED, APP, "one-way", 4 * MIB
    )
    exported = (home / "secrets").read_bytes()
    assert len(exported) == 64

    by_sender = {
        source[0]: s for (source, _), s in streams(result.check().wire).items()
    }
    initiator, acceptor = by_sender["10.77.0.2"], by_sender["10.77.0.1"]
    kind, _, hello = next(frames(initiator))
    assert kind == HANDSHAKE
    assert psk_identity(hello)[:3] == (2, number, 20)

    sent, epochs = open_records(initiator, exported[:32], key_length, 20)
    assert epochs > 4
    assert sum(message.count(MARKER) for message in sent) > 0.99 * 4 * MIB / 32

    answered, _ = open_records(acceptor, exported[32:], key_length, 20)
    assert answered[0][-1] == sent[0][-1] == READY
    assert re.fullmatch(rb"a:\d+, rank 0\0+", answered[0][4:100])
    assert bytes([CLOSE]) in (sent[-1], answered[-1])


def test_no_setting_reveals_keys(cluster, home, key):
    """Neither OpenSSL's key log, nor UCX's log at its loudest, nor the wire."""
    settings = env(SSLKEYLOGFILE=home / "keylog", UCX_LOG_LEVEL="poll")
    result = cluster.job(*settings, *fault("reveal"), *ENCRYPTED, APP, "one-way", 1000)
    log = "".join(result.check().output.split()).lower()
    for secret in (bytes.fromhex(key.read_text()), (home / "secrets").read_bytes()):
        assert secret[:8].hex() not in log
        assert not result.on_wire(secret[:8])
    assert not (home / "keylog").exists() or not (home / "keylog").read_text()


def test_plugin_exports_only_mpi_entry_points():
    listing = run("nm", "--dynamic", "--defined-only", PLUGIN).check().output
    names = [line.split()[-1] for line in listing.splitlines()]
    assert names
    assert [name for name in names if not name.startswith(("MPI_", "PMPI_"))] == []
