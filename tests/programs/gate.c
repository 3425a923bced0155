// gate FILE NAME: blocks every process that opens FILE, except those called NAME, until this
// program's stdin is closed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/fanotify.h>
#include <unistd.h>

static int is_named(int pid, const char *wanted) {
    char path[40], name[20] = "";
    snprintf(path, sizeof path, "/proc/%d/comm", pid);
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    int found = fscanf(file, "%19s", name) == 1 && !strcmp(name, wanted);
    fclose(file);
    return found;
}

int main(int count, char **words) {
    int gate = fanotify_init(FAN_CLASS_CONTENT, O_RDONLY);
    if (count != 3 || gate < 0 || fanotify_mark(gate, FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, words[1]))
        return puts("unsupported"), 0;
    puts("ready"), fflush(stdout);
    // When this process ends, the kernel lets every blocked open continue.
    struct pollfd sources[] = {{0, POLLIN, 0}, {gate, POLLIN, 0}};
    while (poll(sources, 2, -1) > 0 && !sources[0].revents) {
        struct fanotify_event_metadata event;
        if (read(gate, &event, sizeof event) != sizeof event)
            return perror("read"), 1;
        struct fanotify_response allowed = {event.fd, FAN_ALLOW};
        if (!is_named(event.pid, words[2]))
            puts("held"), fflush(stdout);
        else if (write(gate, &allowed, sizeof allowed) < 0)
            return perror("write"), 1;
    }
}
