// Moves the rows that a list names between a large matrix and a small one. A thread moves eight columns.
#include "common.cuh"

constexpr int PADDED = round_up(WIDTH, 8);
enum Movement { TAKE, ADD_BACK, WIDEN, NARROW };

extern "C" __global__ void __launch_bounds__(THREADS) move_rows(const MoveArguments args) {
    unsigned index = blockIdx.x * THREADS + threadIdx.x, row = index / (PADDED / 8), first = index % (PADDED / 8) * 8;
    if (row >= args.rows->len) return;
    operand* large = args.large + size_t((*args.rows)[row]) * PADDED + first;
    operand* small = args.small + size_t(row) * PADDED + first;
    float* wide = args.wide + size_t(row) * WIDTH + first;
    float values[8];
    if (args.movement == TAKE) {
        store(small, load<8>(large));
    } else if (args.movement == ADD_BACK) {
        auto old = load<8>(large), added = load<8>(small);
        UNROLL for (int i = 0; i < 8; ++i) values[i] = old[i] + added[i];
        store(large, values);
    } else if (args.movement == WIDEN) {
        auto narrow = load<8>(large);
        UNROLL for (int i = 0; i < 8; i += 2)
            if (first + i < WIDTH) store<2>(wide + i, {narrow[i], narrow[i + 1]});
    } else {
        UNROLL for (int i = 0; i < 8; ++i) values[i] = first + i < WIDTH ? wide[i] : 0;
        store(large, values);
    }
}
