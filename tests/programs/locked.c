// locked FILE COMMAND...: takes a record lock on the file, which an exec keeps, and runs the command.
#include <fcntl.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 3 || lockf(open(argv[1], O_RDWR), F_LOCK, 0)) return 1;
    return execv(argv[2], argv + 2);
}
