// Mounts a FUSE file system on its argument, and serves it. Every name there is a file of zeros,
// and each read takes half a second.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SIZE = 1 << 16 };

static int device;
static union {
    struct fuse_in_header head;
    char bytes[1 << 18];
} request;

static void reply(int error, const void *body, size_t size) {
    struct fuse_out_header head = {sizeof head + size, -error, request.head.unique};
    if (writev(device, (struct iovec[]){{&head, sizeof head}, {(void *)body, size}}, 2) < 0)
        perror("reply");
}

static struct fuse_attr attributes(uint64_t node) {
    return (struct fuse_attr){.ino = node, .size = SIZE, .nlink = 1, .mode = (node == 1 ? S_IFDIR : S_IFREG) | 0555};
}

#define REPLY(type, ...) reply(0, &(struct type){__VA_ARGS__}, sizeof(struct type))

int main(int argc, char **argv) {
    static const char zeros[SIZE];
    char options[80];
    device = open("/dev/fuse", O_RDWR);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    if (argc != 2 || mount("slow", argv[1], "fuse", 0, options))
        return perror("mount"), 1;
    puts("ready"), fflush(stdout);
    for (uint64_t nodes = 1; read(device, &request, sizeof request) > 0;) {
        const struct fuse_read_in *wanted = (void *)(&request.head + 1);
        switch (request.head.opcode) {
        case FUSE_INIT:
            REPLY(fuse_init_out, .major = 7, .minor = 31, .max_readahead = SIZE, .flags = FUSE_ASYNC_READ, .max_write = 4096);
            break;
        case FUSE_LOOKUP:
            nodes++;
            REPLY(fuse_entry_out, .nodeid = nodes, .entry_valid = 60, .attr_valid = 60, .attr = attributes(nodes));
            break;
        case FUSE_GETATTR:
            REPLY(fuse_attr_out, .attr_valid = 60, .attr = attributes(request.head.nodeid));
            break;
        case FUSE_OPEN:
            REPLY(fuse_open_out, .fh = 0);
            break;
        case FUSE_READ:
            usleep(500000);
            reply(0, zeros, wanted->size < SIZE ? wanted->size : SIZE);
            break;
        case FUSE_FORGET:
        case FUSE_BATCH_FORGET:
            break;
        default:
            reply(ENOSYS, 0, 0);
        }
    }
}
