"""Sends the marker through mpi4py: pickled, as a buffer, and in a collective."""

from mpi4py import MPI

world = MPI.COMM_WORLD
peer = 1 - world.rank
text = b"PATIENT-4711-IS-POSITIVE" * 40000
received = bytearray(len(text))

assert world.sendrecv({world.rank: text}, peer) == {peer: text}
world.Sendrecv(text, peer, recvbuf=received)
assert received == text
assert world.allgather(text) == [text, text]
if world.rank == 0:
    print(f"ok payload={3 * len(text)}")
