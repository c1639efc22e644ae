"""Just enough of pcap, IPv4, TCP and RoCE to read the test bed's captures."""

import socket
import struct

TCP, UDP = 6, 17
ROCE_PORT = 4791


def ipv4_payloads(wire, protocol):
    data, start = wire.read_bytes(), 24
    while start < len(data):
        (length,) = struct.unpack_from("<I", data, start + 8)
        frame, start = data[start + 16 : start + 16 + length], start + 16 + length
        if frame[12:14] == b"\x08\x00" and frame[23] == protocol:
            ends = socket.inet_ntoa(frame[26:30]), socket.inet_ntoa(frame[30:34])
            yield *ends, frame[14 + 4 * (frame[14] & 15) :]


def tcp_segments(wire):
    """Yields source, destination, the offset in the stream, and the data."""
    first = {}
    for source, destination, tcp in ipv4_payloads(wire, TCP):
        source_port, destination_port, sequence = struct.unpack_from(">HHI", tcp)
        ends = (source, source_port), (destination, destination_port)
        data = tcp[4 * (tcp[12] >> 4) :]
        if tcp[13] & 2:  # SYN
            first[ends] = sequence + 1
        elif data and ends in first:
            yield *ends, (sequence - first[ends]) % 2**32, data


def rdma_bytes(wire):
    """The data in RC's RDMA WRITE requests and RDMA READ responses."""
    header_lengths = {
        6: 16,
        7: 0,
        8: 0,
        10: 16,
        13: 4,
        14: 0,
        15: 4,
        16: 4,
    }  # by opcode
    udp_bth_icrc = 8 + 12 + 4
    return sum(
        len(udp) - udp_bth_icrc - header_lengths[udp[8]]
        for _, _, udp in ipv4_payloads(wire, UDP)
        if struct.unpack_from(">H", udp, 2)[0] == ROCE_PORT and udp[8] in header_lengths
    )
