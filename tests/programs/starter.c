// starter PROGRAM WORD WORD
//
// Under MPICH's launcher, each of 12 ranks starts the program in another way.
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int, char **words) {
    char line[256], **command = words + 1, *program = *command;
    int status, failed = 0;
    pid_t child;
    snprintf(line, sizeof line, "%s %s %s", program, command[1], command[2]);
    switch (atoi(getenv("PMI_RANK"))) {
    case 0: return system(line) != 0;
    case 1: return pclose(popen(line, "w")) != 0;
    case 2: return execl(program, program, command[1], command[2], NULL);
    case 3: return execlp(program, program, command[1], command[2], NULL);
    case 4: return execle(program, program, command[1], command[2], NULL, environ);
    case 5: return execv(program, command);
    case 6: return execvp(program, command);
    case 7: return execvpe(program, command, environ);
    case 8: return fexecve(open(program, O_RDONLY), command, environ);
    case 9: failed = posix_spawn(&child, program, NULL, NULL, command, environ); break;
    case 10: failed = posix_spawnp(&child, program, NULL, NULL, command, environ); break;
    default:
        if (!vfork())
            _exit(execve(program, command, environ));
    }
    return failed || wait(&status) < 0 || status;
}
