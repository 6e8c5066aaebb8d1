// A warp's products on strips: up to 16 tokens' share of one attention head, each row HEAD_SIZE wide.
//
// In bf16 a strip is copied to shared memory and multiplied on the tensor cores. In f32 it only points at its rows,
// which plain multiply-adds read through the L1 cache; the sums lie in the same lanes.
#pragma once
#include "tiles.cuh"

constexpr int STRIP = 16;
constexpr int WIDTH = round_up(HEAD_SIZE, 16);
// Operands in one access to global memory. Unless its size is a multiple of 16 bytes, a head starts on any pair.
constexpr int PIECE = HEAD_SIZE % CHUNK ? 2 : CHUNK;
static_assert(HEAD_SIZE % 2 == 0);

// 16 rows of sums, in fragments of 8 columns.
template <int COLUMNS>
using Sums = float[COLUMNS / 8][4];
using Square = Sums<STRIP>;

// Calls `visit(n, i, row, column)` for each element [n][i] that this lane holds of a square.
template <class Visit>
DEVICE void for_each_element(Visit visit) {
    UNROLL for (int n = 0; n < 2; ++n)
        UNROLL for (int i = 0; i < 4; ++i) visit(n, i, fragment_group() + i / 2 * 8, 8 * n + 2 * fragment_member() + i % 2);
}

// Calls `visit(row, column, pair)` for each pair of neighbours that this lane holds.
template <class Visit>
DEVICE void for_each_pair(const Sums<WIDTH>& sums, Visit visit) {
    UNROLL for (int half = 0; half < 2; ++half)
        UNROLL for (int n = 0; n < WIDTH / 8; ++n) {
            float pair[2] = {sums[n][2 * half], sums[n][2 * half + 1]};
            visit(fragment_group() + 8 * half, 8 * n + 2 * fragment_member(), pair);
        }
}

// Four lanes share a row.
DEVICE float row_sum(float value) {
    value += __shfl_xor_sync(ALL_LANES, value, 1);
    return value + __shfl_xor_sync(ALL_LANES, value, 2);
}

DEVICE float row_max(float value) {
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

// Starts to copy 4 bytes to shared memory, or zeros if not `present`.
DEVICE void copy_word_async(void* to, const void* from, bool present) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(present ? 4 : 0)
                 : "memory");
}

// `count` rows in global memory, at least one. A strip takes the first 16.
template <class T>
struct Rows {
    T* first;
    unsigned stride;
    int count;

    // The last row stands in for those past it, which belong to another sequence or to none.
    DEVICE T* operator[](int row) const { return at(min(row, count - 1), 0); }

    // One instruction for each row, where the compiler would make five of the same sum.
    DEVICE T* at(int row, int column) const {
        T* element;
        asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(element) : "r"(row), "r"(stride * unsigned(sizeof(T))), "l"(first + column));
        __builtin_assume(__isGlobal(element));
        return element;
    }
};

#if BF16
struct Strip {
    // Rows are an odd number of 16-byte chunks apart, which puts the eight rows of an `ldmatrix` in different banks.
    operand values[STRIP][WIDTH + CHUNK];

    // A strip as the left side of products, in registers.
    struct Held {
        unsigned blocks[WIDTH / 16][4];
    };

    template <class Visit>
    DEVICE static void for_each_piece(Visit visit) {
        constexpr unsigned ACROSS = WIDTH / PIECE;
        // Read anew each time, or the compiler keeps every piece's offsets in registers for the whole kernel.
        unsigned lane;
        asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
        UNROLL for (unsigned first = 0; first < STRIP * ACROSS; first += WARP) {
            if (WARP % ACROSS == 0) visit(first / ACROSS + lane / ACROSS, lane % ACROSS * PIECE);
            else visit((first + lane) / ACROSS, (first + lane) % ACROSS * PIECE);
        }
    }

    // Starts the copy. Whatever lies past the rows or the head becomes zero.
    DEVICE void fetch(Rows<const operand> rows) {
        for_each_piece([&](int row, int column) {
            bool inside = WIDTH == HEAD_SIZE || column < HEAD_SIZE;
            const operand* from = rows.at(min(row, rows.count - 1), inside ? column : 0);
            if (PIECE == CHUNK) copy_async(&values[row][column], from, inside && row < rows.count);
            else copy_word_async(&values[row][column], from, inside && row < rows.count);
        });
    }

    template <bool TRANSPOSE>
    DEVICE void block(unsigned (&to)[4], int index) const {
        load_matrices<TRANSPOSE>(to, &values[lane_index() % 16][16 * index + lane_index() / 16 * 8]);
    }

    DEVICE Held hold() const {
        Held held;
        UNROLL for (int k = 0; k < WIDTH / 16; ++k) block<false>(held.blocks[k], k);
        return held;
    }

    // dots[i][j] += left[i] · this[j]
    DEVICE void add_dots(Square& dots, const Held& left) const {
        UNROLL for (int k = 0; k < WIDTH / 16; ++k) {
            unsigned right[4];
            // Across before down, so that each `mma` finds its two matrices in neighbouring registers.
            load_matrices<false>(right, &values[lane_index() % 8 + lane_index() / 16 * 8][16 * k + lane_index() / 8 % 2 * 8]);
            mma(dots[0], left.blocks[k], right[0], right[1]);
            mma(dots[1], left.blocks[k], right[2], right[3]);
        }
    }

    // sums[i] += Σ weights[i][j] this[j]
    DEVICE void add_weighted(Sums<WIDTH>& sums, const Square& weights) const {
        unsigned left[4];
        UNROLL for (int i = 0; i < 4; ++i) left[i] = round_pair_to_bf16(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
        UNROLL for (int n = 0; n < WIDTH / 16; ++n) {
            unsigned right[4];
            block<true>(right, n);
            mma(sums[2 * n], left, right[0], right[1]);
            mma(sums[2 * n + 1], left, right[2], right[3]);
        }
    }

    // Writes sums to global memory by way of this strip, which regroups them into whole rows.
    DEVICE void write(Rows<operand> rows, const Sums<WIDTH>& sums) {
        __syncwarp();
        for_each_pair(sums, [&](int row, int column, const float(&pair)[2]) { store(&values[row][column], pair); });
        __syncwarp();
        for_each_piece([&](int row, int column) {
            auto piece = load<PIECE>(&values[row][column]);
            if (row < rows.count && column < HEAD_SIZE) store(rows.at(row, column), piece);
        });
    }
};
#else
struct Strip {
    using Held = Rows<const operand>;
    Held rows;

    DEVICE void fetch(Held from) {
        if (lane_index() == 0) rows = from;
    }

    DEVICE Held hold() const { return rows; }

    DEVICE void add_dots(Square& dots, const Held& left) const {
        Held right = rows;
        _Pragma("unroll 1") for (int k = 0; k < HEAD_SIZE; k += PIECE) for_each_element([&](int n, int i, int row, int column) {
            auto a = load<PIECE>(left[row] + k), b = load<PIECE>(right[column] + k);
            UNROLL for (int j = 0; j < PIECE; ++j) dots[n][i] += a[j] * b[j];
        });
    }

    DEVICE void add_weighted(Sums<WIDTH>& sums, const Square& weights) const {
        Held right = rows;
        _Pragma("unroll 1") for (int j = 0; j < min(right.count, STRIP); ++j) {
            float factors[2];
            UNROLL for (int half = 0; half < 2; ++half) {
                float even = j < 8 ? weights[0][2 * half] : weights[1][2 * half];
                float odd = j < 8 ? weights[0][2 * half + 1] : weights[1][2 * half + 1];
                factors[half] = __shfl_sync(ALL_LANES, j % 2 ? odd : even, j % 8 / 2, 4);
            }
            UNROLL for (int n = 0; n < ceil_div(HEAD_SIZE, 8); ++n) {
                auto pair = load<2>(right[j] + min(8 * n + 2 * fragment_member(), HEAD_SIZE - 2));
                UNROLL for (int i = 0; i < 4; ++i) sums[n][i] += factors[i / 2] * pair[i % 2];
            }
        }
    }

    // Four lanes' pairs fill a 32-byte sector as they are.
    DEVICE void write(Rows<operand> to, const Sums<WIDTH>& sums) {
        for_each_pair(sums, [&](int row, int column, const float(&pair)[2]) {
            if (row < to.count && column < HEAD_SIZE) store(to.at(row, column), pair);
        });
    }
};
#endif
static_assert(sizeof(Strip) == STRIP_BYTES);
