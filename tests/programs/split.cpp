// `heavy` does three times the work of `light`, each in a loop that is inlined into it.
#include <iostream>

namespace physics {
volatile long length = 1000000;

template <typename T> struct Solver {
    T x = 0;

    void chain(long steps) {
        for (long i = 0; i < steps; i++) // the loop
            x = x * 0.999 + 1;
    }
    [[gnu::noinline]] void heavy() { chain(3 * length); }
    [[gnu::noinline]] void light() { chain(length); }
};
} // namespace physics

int main() {
    physics::Solver<double> solver;
    for (int round = 0; round < 150; round++) {
        solver.heavy();
        solver.light();
    }
    std::cout << solver.x << '\n';
}
