#include <algorithm>
#include <cstdio>
#include <map>
#include <vector>

namespace shapes {
template <typename T> struct Grid {
    std::vector<T> cells;
    __attribute__((noinline)) T total() const {
        T sum = 0;
        for (T cell : cells) // cells
            sum += cell * cell + 1 / cell;
        return sum;
    }
};
}

int main(int count, char **) {
    shapes::Grid<double> grid{std::vector<double>(count * 100, 2)};
    std::map<int, int> seen;
    for (int at = 0; at < count; at++)
        seen[at * 7 % 5]++;
    std::sort(grid.cells.begin(), grid.cells.end());
    std::printf("%f %zu\n", grid.total(), seen.size());
}
