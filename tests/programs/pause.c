// Linked into a program, makes it wait a moment before `main`.
//
// The collector has a millisecond or two to stop a rank, and a hypervisor can pause its CPU for
// longer than that. The wait is still too short to place the probes without stopping the rank.
#include <unistd.h>

__attribute__((constructor)) static void pause_at_start(void) { usleep(20000); }
