// A library that is loaded late, and calls back.
int from_plugin(void (*work)(void)) {
    work();
    return 1;
}
