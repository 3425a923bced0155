/* A line that begins a loop names it, and each mark lists the loops and inlined calls around it. */
#ifdef __x86_64__
#define MARK(...) __asm__ volatile("pause # " #__VA_ARGS__)
#else
#define MARK(...) __asm__ volatile("yield // " #__VA_ARGS__)
#endif

extern int step(int);
extern void fail(int) __attribute__((noreturn));
volatile int sink;

void nest(int rows, int columns) {
    MARK();
    for (int row = 0; row < rows; row++) { // rows
        MARK(rows);
        for (int column = 0; column < columns; column++) { // columns
            MARK(rows columns);
            sink = row + column;
        }
    }
    while (step(rows)) { // after
        MARK(after);
        if (sink == 7)
            break;
    }
}

static inline __attribute__((always_inline)) void sweep(int count) {
    for (int cell = 0; cell < count; cell++) { // cells
        MARK(steps sweep cells);
        sink = cell;
    }
}

void solve(int steps, int count) {
    for (int time = 0; time < steps; time++) { // steps
        sweep(count);
        MARK(steps);
    }
}

#define CASES(mark, from) \
    case 0: step(from); break; \
    case 1: sink = from; break; \
    case 2: sink += from; break; \
    case 3: sink ^= from; step(from + 1); break; \
    case 4: sink *= from; break; \
    case 5: step(step(from)); break; \
    case 6: sink -= from; step(from + 2); sink = 0; break; \
    case 7: sink |= from; break; \
    case 8: sink &= from; break; \
    case 9: sink /= from; break; \
    case 10: sink %= from; break; \
    case 11: mark; break; \
    case 12: sink <<= 3; step(from + 3); sink = 1; break;

void interpret(int count) {
    switch (sink) { CASES(MARK(), 11) }
    for (int at = 0; at < count; at++) { // codes
        switch (sink) { CASES(MARK(codes), 23) }
    }
    switch (sink) { CASES(MARK(), 37) }
}

void straight(int value) {
    if (__builtin_expect(value == 3, 0))
        step(1);
    MARK();
    if (sink == 4)
        fail(2);
    if (__builtin_expect(sink == 5, 0))
        step(3);
    MARK();
    if (sink == 6)
        fail(4);
    sink = 0;
}
