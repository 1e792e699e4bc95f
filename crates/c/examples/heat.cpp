// Spreads heat round a ring of cells that the ranks share, with a halo exchange and a reduction.
//
//     c++ heat.cpp $(pkg-config --cflags --libs matchwire) -o heat && matchwire run -n 4 ./heat
#include <matchwire.h>

#include <array>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace {

void check(mw_error code) {
    if (code != MW_OK) throw std::runtime_error(mw_last_error());
}

// Leaving frees every other handle, so this is the only one that needs an owner.
class Job {
public:
    Job() { check(mw_join(&handle_)); }
    Job(const Job &) = delete;
    Job &operator=(const Job &) = delete;
    ~Job() { mw_leave(&handle_); }
    operator mw_job() const { return handle_; }

private:
    mw_job handle_ = MW_NULL;
};

void simulate(const Job &job) {
    constexpr uint64_t cells = 16;
    uint32_t rank, size;
    mw_group all;
    check(mw_group_of_all(job, &all));
    check(mw_group_position(job, all, &rank, &size));

    const uint64_t first = rank * cells, ring = size * cells;
    const mw_range held{first, cells, 1};
    const mw_range wanted[] = {{(first + ring - 1) % ring, 1, 1}, {(first + cells) % ring, 1, 1}};
    mw_map map;
    mw_exchanger exchanger;
    check(mw_map_create_ranges(job, all, &held, 1, wanted, 2, &map));
    check(mw_exchanger_create(job, map, sizeof(double), &exchanger));

    std::vector<double> heat(cells), next(cells);
    heat[0] = rank == 0 ? 1000 : 0;
    for (int step = 0; step < 100; step++) {
        std::array<double, 2> halo;
        check(mw_exchange(job, exchanger, heat.data(), cells, halo.data(), halo.size()));
        for (uint64_t at = 0; at < cells; at++) {
            const double left = at == 0 ? halo[0] : heat[at - 1];
            const double right = at == cells - 1 ? halo[1] : heat[at + 1];
            next[at] = (left + 2 * heat[at] + right) / 4;
        }
        heat.swap(next);
    }

    mw_reduction sum;
    double total = std::accumulate(heat.begin(), heat.end(), 0.0);
    check(mw_reduction_builtin(job, MW_SUM, MW_DOUBLE, &sum));
    check(mw_allreduce(job, all, &total, &total, 1, sum));
    if (rank == 0) std::cout << "the ring still holds " << total << " units\n";
}

}  // namespace

int main() try {
    simulate(Job());
} catch (const std::exception &error) {
    std::cerr << "heat: " << error.what() << '\n';
    return 1;
}
