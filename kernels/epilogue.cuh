// What both matrix-product kernels do around the product itself: biases, activations, and writing the result.
//
// A kernel computes C = A B for one PASS. Forward, A is the input and B the weight, both stored along the depth.
// Backward, the weight is stored across it. For the weight's gradient both are, the depth is the batch's rows, and the
// result is f32. Sums are held as in `tiles.cuh`, in fragments of 16 x 8.
#pragma once
#include "tiles.cuh"

constexpr bool FORWARD = PASS == 0, BACKWARD = PASS == 1, GRADIENT = PASS == 2;
constexpr bool A_ALONG_DEPTH = !GRADIENT, B_ALONG_DEPTH = FORWARD;

enum Finish : unsigned { NOTHING, GELU, GELU_TANH, TIMES, PLUS };

constexpr float LOG2_E = 1.44269504f, PEAK_DENSITY = 0.39894228f;

DEVICE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The normal distribution's tail is Abramowitz and Stegun's 26.2.17, which shares its exponential with the slope.
DEVICE float gelu(float x, float& slope) {
    float density = PEAK_DENSITY * power_of_two(-0.5f * LOG2_E * x * x), t = reciprocal(1.0f + 0.2316419f * fabsf(x));
    float tail =
        density * t * (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
    float below = x < 0.0f ? tail : 1.0f - tail;
    slope = below + x * density;
    return x * below;
}

DEVICE float gelu_tanh(float x, float& slope) {
    constexpr float LINEAR = 4.0f * PEAK_DENSITY, CUBIC = 0.044715f * LINEAR;
    float square = x * x, gate = reciprocal(1.0f + power_of_two(x * (-LOG2_E * LINEAR - LOG2_E * CUBIC * square)));
    float value = x * gate;
    slope = gate + (value - value * gate) * (LINEAR + 3.0f * CUBIC * square);
    return value;
}

// Starts rows of fragments, whose first column is `column`, from the bias or from zero.
template <int ROWS, int COUNT>
DEVICE void start_sums(float (&sums)[ROWS][COUNT][4], const GemmArguments& args, int column) {
    column += 2 * fragment_member();
    int columns_left = FORWARD && args.bias ? int(args.columns) - column : 0;
    UNROLL for (int n = 0; n < COUNT; ++n) {
        Packed<float, 2> bias = {};
        if (8 * n < columns_left) bias = load<2>(args.bias + column + 8 * n);
        UNROLL for (int i = 0; i < 4 * ROWS; ++i) sums[i / 4][n][i % 4] = bias[i % 2];
    }
}

// Spelled out, since the compiler splits a plain store into words when it merges the branches that lead to it.
DEVICE void store_eight(operand* to, const Packed<operand, 8>& packed) {
    UNROLL for (int i = 0; i < 8 / CHUNK; ++i)
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to + i * CHUNK)),
                     "r"(packed.words[4 * i]), "r"(packed.words[4 * i + 1]), "r"(packed.words[4 * i + 2]),
                     "r"(packed.words[4 * i + 3]));
}

// Writes the activation of eight neighbours, and its slope.
DEVICE void activate(const GemmArguments& args, size_t at, const Packed<operand, 8>& product) {
    float values[8], slopes[8];
    if (args.finish == GELU) {
        UNROLL for (int i = 0; i < 8; ++i) values[i] = gelu(product[i], slopes[i]);
    } else {
        UNROLL for (int i = 0; i < 8; ++i) values[i] = gelu_tanh(product[i], slopes[i]);
    }
    store_eight(args.c + at, rounded<operand>(values));
    if (args.slopes) store_eight(args.slopes + at, rounded<operand>(slopes));
}

DEVICE void combine(const GemmArguments& args, size_t at, const Packed<operand, 8>& product,
                    const Packed<operand, 8>& other) {
    float values[8];
    UNROLL for (int i = 0; i < 8; ++i) values[i] = args.finish == TIMES ? product[i] * other[i] : product[i] + other[i];
    store_eight(args.c + at, rounded<operand>(values));
}

// A warp's own shared memory for a row of fragments. An odd number of chunks in a row keeps rows in different banks.
template <int COUNT>
struct alignas(16) Staging {
    operand values[16][(COUNT | 1) * 8];
};

// Finishes and writes COUNT fragments with their corner at (row, column) of a result that has `rows` rows. They are
// regrouped in shared memory, so that a lane moves eight neighbours at once and a warp whole lines.
template <int COUNT>
DEVICE void write_operands(const float (*sums)[4], Staging<COUNT>& staging, const GemmArguments& args, int row,
                           int column, int rows) {
    constexpr int ACROSS = COUNT <= 4 ? 4 : 8, DOWN = WARP / ACROSS, TURNS = 16 / DOWN;
    static_assert(COUNT <= ACROSS);
    int own_row = lane_index() / ACROSS, own_column = lane_index() % ACROSS * 8;
    int rows_left = own_column < 8 * COUNT && column + own_column < args.columns ? rows - row - own_row : 0;
    size_t first = size_t(row + own_row) * args.columns + column + own_column;
    auto at = [&](int turn) { return first + turn * DOWN * args.columns; };
    auto product = [&](int turn) { return load<8>(&staging.values[own_row + turn * DOWN][own_column]); };

    __syncwarp();
    UNROLL for (int n = 0; n < COUNT; ++n)
        UNROLL for (int half = 0; half < 2; ++half) {
            float pair[2] = {sums[n][2 * half], sums[n][2 * half + 1]};
            store(&staging.values[8 * half + fragment_group()][8 * n + 2 * fragment_member()], pair);
        }
    __syncwarp();
    if (args.finish == NOTHING) {
        UNROLL for (int turn = 0; turn < TURNS; ++turn)
            if (turn * DOWN < rows_left) store_eight(args.c + at(turn), product(turn));
    } else if (FORWARD) {
        UNROLL_BY(1) for (int turn = 0; turn < TURNS && turn * DOWN < rows_left; ++turn)
            activate(args, at(turn), product(turn));
    } else {
        // All loads come before the first store, so that their latencies overlap.
        Packed<operand, 8> others[TURNS] = {};
        UNROLL for (int turn = 0; turn < TURNS; ++turn)
            if (turn * DOWN < rows_left) others[turn] = load<8>(args.other + at(turn));
        UNROLL for (int turn = 0; turn < TURNS; ++turn)
            if (turn * DOWN < rows_left) combine(args, at(turn), product(turn), others[turn]);
    }
}

// Writes or adds COUNT fragments of a weight's gradient to one part's sums. Four lanes' pairs fill a 32-byte sector.
template <int COUNT>
DEVICE void write_gradient(const float (*sums)[4], const GemmArguments& args, int part, int row, int column) {
    row += fragment_group(), column += 2 * fragment_member();
    UNROLL for (int half = 0; half < 2; ++half) {
        float* to = args.sums + size_t(part) * args.part_stride + size_t(row + 8 * half) * args.columns + column;
        int columns_left = row + 8 * half < args.rows ? int(args.columns) - column : 0;
        Packed<float, 2> before[COUNT] = {};
        if (args.accumulate) {
            UNROLL for (int n = 0; n < COUNT; ++n)
                if (8 * n < columns_left) before[n] = load<2>(to + 8 * n);
        }
        UNROLL for (int n = 0; n < COUNT; ++n) {
            float pair[2] = {before[n][0] + sums[n][2 * half], before[n][1] + sums[n][2 * half + 1]};
            if (8 * n < columns_left) store(to + 8 * n, pair);
        }
    }
}

// The bias's gradient: A summed over the depth, by THREADS threads, while its slices pass through shared memory. The
// tiles that share these rows of A share the work too, in runs of eight rows. Some neighbouring lanes take each run.
template <int THREADS>
struct BiasSums {
    static constexpr int RUNS = TILE_M / 8;
    static_assert(RUNS <= THREADS);
    int lanes = WARP, lane, row;
    bool busy;
    float sums[8] = {};

    DEVICE BiasSums(const GemmArguments& args, int thread, int first_row, int first_column) {
        int share = ceil_div(RUNS, ceil_div(args.columns, TILE_N));
        while (lanes * share > THREADS) lanes /= 2;
        lane = thread % lanes, row = 8 * (first_column / TILE_N * share + thread / lanes);
        busy = args.bias_sums && thread / lanes < share && row < TILE_M && first_row + row < args.rows;
    }

    // `run(row, depth)` is the address of eight rows of the slice.
    template <class Run>
    DEVICE void add(int depths, Run run) {
        if (!busy) return;
        UNROLL_BY(2) for (int depth = lane; depth < depths; depth += lanes) {
            Packed<operand, 8> values = load<8>(run(row, depth));
            UNROLL for (int i = 0; i < 8; ++i) sums[i] += values[i];
        }
    }

    // A sum that is not one of several parts is added to the gradient.
    DEVICE void write(const GemmArguments& args, int part, int first_row) {
        if (!args.bias_sums) return;
        for (int distance = lanes / 2; distance; distance /= 2)
            UNROLL for (int i = 0; i < 8; ++i) sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], distance);
        if (!busy || lane) return;
        float* to = args.bias_sums + size_t(part) * args.part_stride + first_row + row;
        if (args.parts == 1) {
            Packed<float, 8> before = load<8>(to);
            UNROLL for (int i = 0; i < 8; ++i) sums[i] += before[i];
        }
        store(to, sums);
    }
};
