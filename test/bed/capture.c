/*
 * Runs a command inside "hosts", and writes what crosses the bridge meanwhile to a
 * pcap file. Unlike tcpdump, it works in a user namespace, has everything when the
 * command ends, and fails if it missed a packet.
 *
 *   usage: capture FILE COMMAND [ARGUMENT...]
 */

#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* The kernel's ring. It has to absorb the largest burst of any test. */
#define BLOCK_SIZE (1 << 20)
#define BLOCKS     512
#define RETIRE_MS  5

static void need(int ok, const char *what)
{
    if (!ok) {
        perror(what);
        exit(125);
    }
}

static uint8_t *open_ring(int fd)
{
    int version = TPACKET_V3, bridge = (int)if_nametoindex("br0");
    struct tpacket_req3 ring = {BLOCK_SIZE, BLOCKS, BLOCK_SIZE, BLOCKS, RETIRE_MS};
    struct packet_mreq all   = {bridge, PACKET_MR_PROMISC};
    struct sockaddr_ll where = {AF_PACKET, htons(ETH_P_ALL), bridge};
    uint8_t *memory;

    need((bridge != 0) &&
                 !setsockopt(fd, SOL_PACKET, PACKET_VERSION, &version,
                             sizeof(version)) &&
                 !setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &ring, sizeof(ring)) &&
                 !setsockopt(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &all,
                             sizeof(all)) &&
                 !bind(fd, (struct sockaddr *)&where, sizeof(where)),
         "capture: br0");
    memory = mmap(NULL, (size_t)BLOCK_SIZE * BLOCKS, PROT_READ | PROT_WRITE, MAP_SHARED,
                  fd, 0);
    need(memory != MAP_FAILED, "capture: mmap");
    return memory;
}

static void save_blocks(uint8_t *ring, FILE *file)
{
    static size_t next;

    for (;; next = (next + 1) % BLOCKS) {
        struct tpacket_block_desc *block = (void *)(ring + (next * BLOCK_SIZE));
        struct tpacket_hdr_v1 *header    = &block->hdr.bh1;
        uint8_t *at;

        if (!(__atomic_load_n(&header->block_status, __ATOMIC_ACQUIRE) &
              TP_STATUS_USER)) {
            return;
        }

        at = (uint8_t *)block + header->offset_to_first_pkt;
        for (unsigned i = 0; i < header->num_pkts; ++i) {
            struct tpacket3_hdr *packet = (void *)at;
            uint32_t record[]           = {packet->tp_sec, packet->tp_nsec / 1000,
                                           packet->tp_snaplen, packet->tp_len};

            fwrite(record, sizeof(record), 1, file);
            fwrite(at + packet->tp_mac, packet->tp_snaplen, 1, file);
            at += packet->tp_next_offset;
        }
        __atomic_store_n(&header->block_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
    }
}

int main(int argc, char **argv)
{
    static const uint32_t pcap_header[] = {0xa1b2c3d4, 0x00040002, 0, 0, 262144, 1};
    int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), status = 0;
    FILE *file = (argc > 2) ? fopen(argv[1], "we") : NULL;
    struct tpacket_stats_v3 stats;
    socklen_t length = sizeof(stats);
    uint8_t *ring;
    pid_t child;

    need((fd >= 0) && (file != NULL), "usage: capture FILE COMMAND [ARGUMENT...]");
    ring = open_ring(fd);
    fwrite(pcap_header, sizeof(pcap_header), 1, file);
    errno = posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ);
    need(errno == 0, argv[2]);

    while (waitpid(child, &status, WNOHANG) == 0) {
        poll(&(struct pollfd){fd, POLLIN}, 1, 10);
        save_blocks(ring, file);
    }

    usleep(10 * RETIRE_MS * 1000);
    save_blocks(ring, file);
    need(fclose(file) == 0, argv[1]);
    errno = ENOBUFS;
    need(!getsockopt(fd, SOL_PACKET, PACKET_STATISTICS, &stats, &length) &&
                 (stats.tp_drops == 0),
         "capture: missed packets");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
