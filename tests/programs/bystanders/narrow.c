// A 32-bit dynamic program that needs neither headers nor start files, only the C library itself.
int puts(const char *), system(const char *);
void exit(int);

__attribute__((force_align_arg_pointer)) void _start(void) {
    puts("32 bits");
    exit(3 + system("echo child"));
}
