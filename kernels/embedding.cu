// Embedding lookup with dropout. A thread handles eight neighbouring columns, which is 16 bytes of bf16.
#include "dropout.cuh"

constexpr int PADDED = round_up(WIDTH, 8);
constexpr int CHUNKS = PADDED / 8;
// The table's rows are not padded, so their alignment depends on the width.
constexpr int TABLE_RUN = WIDTH % 4 == 0 ? 4 : WIDTH % 2 == 0 ? 2 : 1;

extern "C" __global__ void __launch_bounds__(THREADS) embed(const EmbedArguments args) {
    unsigned index = blockIdx.x * THREADS + threadIdx.x;
    unsigned position = index / CHUNKS, first = index % CHUNKS * 8;
    if (position >= args.words->len) return;
    DropoutMask dropout(args.dropout, args.step);
    const float* row = args.table + size_t((*args.words)[position]) * WIDTH;
    float values[8];
    UNROLL for (int run = 0; run < 8; run += TABLE_RUN) {
        auto loaded = first + run < WIDTH ? load<TABLE_RUN>(row + first + run) : Packed<float, TABLE_RUN>{};
        UNROLL for (int i = 0; i < TABLE_RUN; ++i)
            values[run + i] = loaded[i] * dropout.factor(dropout.start(position, WIDTH) + first + run + i);
    }
    store(args.output + size_t(position) * PADDED + first, values);
}

// Sums eight columns of the gradient over a word's positions from `from`, in steps of `stride`. Loads go out four at a
// time, since each waits for the load of its position.
DEVICE void sum_positions(const EmbedBackwardArguments& args, const DropoutMask& dropout, Span span, unsigned from,
                          unsigned stride, unsigned first, float (&sums)[8]) {
    constexpr int AT_ONCE = 4;
    for (unsigned next = from; next < span.len; next += AT_ONCE * stride) {
        unsigned positions[AT_ONCE];
        Packed<operand, 8> rows[AT_ONCE];
        UNROLL for (int j = 0; j < AT_ONCE; ++j)
            positions[j] = next + j * stride < span.len ? (*args.positions)[span.start + next + j * stride] : NOWHERE;
        UNROLL for (int j = 0; j < AT_ONCE; ++j)
            if (positions[j] != NOWHERE) rows[j] = load<8>(args.output_gradient + size_t(positions[j]) * PADDED + first);
        UNROLL for (int j = 0; j < AT_ONCE; ++j) {
            if (positions[j] == NOWHERE) break;
            UNROLL for (int i = 0; i < 8; ++i)
                sums[i] += rows[j][i] * dropout.factor(dropout.start(positions[j], WIDTH) + first + i);
        }
    }
}

// The host has sorted the positions by word, so each row is summed in one place and in a fixed order. A warp sums a
// rare word. The commonest has hundreds of positions, so a whole block shares each frequent one.
extern "C" __global__ void __launch_bounds__(THREADS) embed_backward(const EmbedBackwardArguments args) {
    constexpr int WARPS = THREADS / WARP, PASS = WARP * 8;
    __shared__ __align__(16) float shares[WARPS][2][WARP][4];
    static_assert(THREADS >= PASS, "a thread adds up each column of a pass");
    const List<Word>& words = *args.words;
    DropoutMask dropout(args.dropout, args.step);
    int lane = lane_index(), warp = warp_index();

    for (unsigned index = blockIdx.x; index < words.len && words[index].positions.len > FREQUENT; index += gridDim.x) {
        Word word = words[index];
        for (int pass = 0; pass < WIDTH; pass += PASS) {
            float sums[8] = {};
            if (pass + lane * 8 < WIDTH) sum_positions(args, dropout, word.positions, warp, WARPS, pass + lane * 8, sums);
            UNROLL for (int half = 0; half < 2; ++half)
                store<4>(shares[warp][half][lane], {sums[4 * half], sums[4 * half + 1], sums[4 * half + 2], sums[4 * half + 3]});
            __syncthreads();
            int half = threadIdx.x / (PASS / 2), owner = threadIdx.x % (PASS / 2) / 4, column = pass + owner * 8 + half * 4 + lane % 4;
            if (threadIdx.x < PASS && column < WIDTH) {
                float sum = 0;
                UNROLL for (int other = 0; other < WARPS; ++other) sum += shares[other][half][owner][lane % 4];
                args.table_gradient[size_t(word.id) * WIDTH + column] = sum;
            }
            __syncthreads();
        }
    }

    for (unsigned index = blockIdx.x * WARPS + warp; index < words.len; index += gridDim.x * WARPS) {
        Word word = words[index];
        if (word.positions.len > FREQUENT) continue;
        for (int first = lane * 8; first < WIDTH; first += PASS) {
            float sums[8] = {};
            sum_positions(args, dropout, word.positions, 0, 1, first, sums);
            UNROLL for (int run = 0; run < 8; run += TABLE_RUN) {
                float part[TABLE_RUN];
                UNROLL for (int i = 0; i < TABLE_RUN; ++i) part[i] = sums[run + i];
                if (first + run < WIDTH) store(args.table_gradient + size_t(word.id) * WIDTH + first + run, part);
            }
        }
    }
}
