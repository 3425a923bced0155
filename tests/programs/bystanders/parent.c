// parent [COMMAND]
//
// Has a shell run the command, and exits with 3. It is built in many ways.
#include <stdio.h>
#include <stdlib.h>

int main(int, char **words) {
    puts("parent");
    fflush(stdout);
    printf("the shell gave %d\n", words[1] ? system(words[1]) : 0);
    return 3;
}
