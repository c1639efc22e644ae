"""A short, seeded run of each fuzzer. TEST_FUZZ_SECONDS makes it a long one."""

import os
import re

import pytest
from harness import built, env, run


@pytest.mark.parametrize(
    ("target", "link", "runs"),
    [
        ("keyfile", "sock", 100000),
        ("address", "sock", 20000),
        ("handshake", "sock", 1000),
        ("link", "sock", 1000),
        ("link", "posix", 1000),
        ("messages", "sock", 1000),
    ],
)
def test_fuzz(key, home, target, link, runs):
    seconds = int(os.environ.get("TEST_FUZZ_SECONDS", 0))
    key.write_text("01" * 32)
    (home / "corpus").mkdir()
    (home / "corpus/key").write_text(f"\ufeff {'3F9a' * 16}\r\n")

    result = run(
        *("setarch", "-R"),
        *env(FUZZ_TARGET=target, TEST_DEVICE="lo" if link == "sock" else "memory"),
        *env(UCX_TLS="crypto", UCX_CRYPTO_TLS=link, UCX_CRYPTO_REKEY="1m"),
        *env(UCX_CRYPTO_THREADS=0, UCX_CRYPTO_ON_ERROR="report", UCX_LOG_LEVEL="fatal"),
        *env(UCX_MEM_EVENTS="n", UCX_HANDLE_ERRORS="none", UCX_ERROR_SIGNALS=""),
        *(
            built("fuzz") / "test/fuzz/fuzz",
            "corpus",
            "-timeout=70",
            "-len_control=0",
            "-max_len=2048",
        ),
        *([f"-max_total_time={seconds}"] if seconds else ["-seed=1", f"-runs={runs}"]),
        seconds=seconds + 300,
    ).check()
    done = re.search(r".*DONE +cov: (\d+).*", result.output)
    print(target, link, done[0])
    assert int(done[1]) > 30
