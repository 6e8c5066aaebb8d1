//! Ordinary kernels give the results that the host computes.

mod common;

use common::{Gpu, shape};

/// Awkward values, then well-mixed ones.
fn words(count: u32) -> Vec<u32> {
    let mixed = (0..).map(|i: u32| (i.wrapping_mul(0x9E37_79B9) ^ i >> 3).wrapping_mul(0x85EB_CA6B) >> (i % 4 * 7));
    [0, 1, u32::MAX, 1 << 31, 31, 32, 33, 0x7FFF_FFFF].into_iter().chain(mixed).take(count as usize).collect()
}

/// Evaluates each expression in 256 threads, each with three words `a`, `b` and `c` of input.
fn evaluate<'a>(declarations: &str, expressions: impl Iterator<Item = &'a str>, input: &[u32]) -> Vec<Vec<u32>> {
    let stores: Vec<_> = expressions.enumerate().map(|(i, code)| format!("p.out[{i} * 256 + T] = {code};\n")).collect();
    let source = format!("KERNEL {{ {declarations} {} }}", stores.concat());
    Gpu::new().run(&source, shape(1, 256), input, 256 * stores.len()).chunks(256).map(<[u32]>::to_vec).collect()
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn integer_arithmetic() {
    fn wide(a: u32, b: u32) -> u64 {
        u64::from(a) << 32 | u64::from(b)
    }
    type Case = (&'static str, fn(u32, u32, u32) -> u32);
    let cases: &[Case] = &[
        ("a * b + c - ~a", |a, b, c| a.wrapping_mul(b).wrapping_add(c).wrapping_sub(!a)),
        ("__umulhi(a, b)", |a, b, _| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        ("__mulhi(a, b)", |a, b, _| ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u32),
        ("a / (b | 1) ^ a % (c | 1)", |a, b, c| (a / (b | 1)) ^ (a % (c | 1))),
        ("(int)a / 7 ^ (int)a % (int)(b >> 1 | 1)", |a, b, _| {
            ((a as i32 / 7) ^ (a as i32 % (b >> 1 | 1) as i32)) as u32
        }),
        ("min((int)a, (int)b) ^ max(a, c)", |a, b, c| (a as i32).min(b as i32) as u32 ^ a.max(c)),
        ("abs((int)a / 2)", |a, _, _| (a as i32 / 2).unsigned_abs()),
        ("(int)a >> (b & 31) ^ a << (c & 31)", |a, b, c| (a as i32 >> (b & 31)) as u32 ^ a << (c & 31)),
        ("__funnelshift_l(a, b, c)", |a, b, c| (wide(b, a) << (c & 31) >> 32) as u32),
        ("__funnelshift_rc(a, b, c)", |a, b, c| (wide(b, a) >> c.min(32)) as u32),
        ("__byte_perm(a, b, 0x7124)", |a, b, _| b & 0xFF00_00FF | a >> 8 & 0xFF00 | a << 8 & 0xFF_0000),
        ("__popc(a) + 64 * __clz(b) ^ __brev(c)", |a, b, c| {
            (a.count_ones() + 64 * b.leading_zeros()) ^ c.reverse_bits()
        }),
        ("__ffs(a)", |a, _, _| if a == 0 { 0 } else { a.trailing_zeros() + 1 }),
        ("w * w >> 29", |a, b, _| (wide(a, b).wrapping_mul(wide(a, b)) >> 29) as u32),
        ("w / (c | 1)", |a, b, c| (wide(a, b) / u64::from(c | 1)) as u32),
        ("(long long)w >> (c & 63)", |a, b, c| (wide(a, b) as i64 >> (c & 63)) as u32),
        ("__umul64hi(w, w)", |a, b, _| (u128::from(wide(a, b)).pow(2) >> 64) as u32),
        ("(short)a < (short)b ? (signed char)c : (unsigned short)c / 3", |a, b, c| {
            if (a as i16) < b as i16 { c as i8 as u32 } else { u32::from(c as u16 / 3) }
        }),
        ("((signed char*)p.in)[4 * T + 1]", |a, _, _| (a >> 8) as i8 as u32),
        ("p.table[a % 5]", |a, _, _| [2, 3, 5, 7, 11][a as usize % 5]),
        ("constants[a % 3]", |a, _, _| [9, 4, 0][a as usize % 3]),
        (r#"ASM("bfe.s32 %0, %1, 4, 9;")"#, |a, _, _| ((a as i32) << 19 >> 23) as u32),
        (r#"ASM("bfi.b32 %0, %1, %2, 8, 4;")"#, |a, b, _| b & !0xF00 | (a & 15) << 8),
        (r#"ASM("lop3.b32 %0, %1, %2, %3, 0xCA;")"#, |a, b, c| a & b | !a & c),
        (r#"ASM("prmt.b32 %0, %1, %2, 0x9910;")"#, |a, _, _| a as i16 as u32),
        (r#"ASM("{ .reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, l}; }")"#, |a, _, _| a.rotate_left(16)),
        ("__float_as_uint(__uint2float_rz(a))", |a, _, _| {
            ((a & u32::MAX << 8u32.saturating_sub(a.leading_zeros())) as f32).to_bits()
        }),
    ];
    let declarations = r#"
        #define ASM(text) [&] { u32 r; asm(text : "=r"(r) : "r"(a), "r"(b), "r"(c)); return r; }()
        static const u32 constants[3] = {9, 4, 0};
        u32 a = p.in[T], b = p.in[T / 2], c = p.in[T % 11]; unsigned long long w = (unsigned long long)a << 32 | b;"#;
    let input = words(256);
    for ((code, host), found) in cases.iter().zip(evaluate(declarations, cases.iter().map(|case| case.0), &input)) {
        let expected: Vec<_> = (0..256).map(|t| host(input[t], input[t / 2], input[t % 11])).collect();
        assert_eq!(found, expected, "{code}");
    }
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn float_functions() {
    // Each with the relative error allowed; zero means correctly rounded.
    type Case = (&'static str, fn(f64) -> f64, f64);
    fn below(exact: f64) -> f64 {
        let nearest = exact as f32;
        (if f64::from(nearest) > exact { nearest.next_down() } else { nearest }).into()
    }
    let cases: &[Case] = &[
        ("expf(x)", f64::exp, 3e-7),
        ("logf(fabsf(x))", |x| x.abs().ln(), 3e-7),
        ("log1pf(fabsf(x))", |x| x.abs().ln_1p(), 3e-7),
        ("tanhf(x)", f64::tanh, 3e-7),
        ("powf(0.9f, x)", |x| f64::from(0.9f32).powf(x), 6e-7),
        ("rsqrtf(fabsf(x))", |x| x.abs().sqrt().recip(), 3e-7),
        ("__fdividef(1, 1 + __expf(-x))", |x| 1.0 / (1.0 + (-x).exp()), 3e-6),
        ("sqrtf(fabsf(x))", |x| x.abs().sqrt(), 0.0),
        ("3 / x", |x| 3.0 / x, 0.0),
        ("fmaxf(x, -1) + copysignf(2, x)", |x| x.max(-1.0) + 2f64.copysign(x), 0.0),
        ("__saturatef(x)", |x| x.clamp(0.0, 1.0), 0.0),
        ("rintf(x) + 64 * floorf(x)", |x| x.round_ties_even() + 64.0 * x.floor(), 0.0),
        ("(float)(int)x + 64 * __float2uint_rn(x)", |x| x.trunc() + 64.0 * x.round_ties_even().max(0.0), 0.0),
        ("__fmaf_rd(x, x, -3)", |x| below(x * x - 3.0), 0.0),
        ("__fmul_ru(x, 0.1f)", |x| -below(-x * f64::from(0.1f32)), 0.0),
        ("__fadd_rz(x, 0.1f)", |x| below((x + f64::from(0.1f32)).abs()).copysign(x + 0.1), 0.0),
    ];
    let input: Vec<f32> = (0..256).map(|i| (i as f32 - 127.7) * 0.093).collect();
    let bits: Vec<_> = input.iter().map(|x| x.to_bits()).collect();
    let codes: Vec<_> = cases.iter().map(|case| format!("__float_as_uint({})", case.0)).collect();
    let results = evaluate("float x = __uint_as_float(p.in[T]);", codes.iter().map(String::as_str), &bits);
    for ((code, host, tolerance), found) in cases.iter().zip(results) {
        for (&x, found) in input.iter().zip(found.into_iter().map(f32::from_bits)) {
            let expected = host(x.into()) as f32;
            assert!((found - expected).abs() <= *tolerance as f32 * expected.abs(), "{code} at {x}: {found}");
        }
    }
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn divergent_lanes_reconverge() {
    let source = r#"KERNEL {
        __shared__ u32 s[64];
        if (T >= 56) return;
        u32 steps = 0, x = p.in[T];
        for (; x != 1; steps++) {
            if (__builtin_expect(x % 2, 0)) x = 3 * x + p.table[0] - 1; else x /= 2;
            if (steps == 40) break;
        }
        asm volatile("{ table: .branchtargets a, b, c; brx.idx %1, table;"
            "c: add.u32 %0, %0, 100; b: add.u32 %0, %0, 100; a: }" : "+r"(steps) : "r"(T % 3));
        u32* place = T % 2 ? s + T : p.out + 64 + T;
        *place = steps;
        if (T % 4 == 0) __syncwarp(); else { p.out[128 + T] = 0; __syncwarp(); }
        u32 odd = __popc(__ballot_sync(~0u, steps % 2)), many = __syncthreads_count(steps >= 100);
        p.out[T] = __shfl_xor_sync(~0u, steps, 4) + (s[T | 1] << 8) + (odd << 16) + (many << 24);
    }"#;
    let steps = |t: u32| {
        let next = |&x: &u32| (x != 1).then(|| if x % 2 == 1 { 3 * x + 1 } else { x / 2 });
        (std::iter::successors(Some(t + 1), next).count() as u32 - 1).min(40) + t % 3 * 100
    };
    let odd = |t: u32| (0..56).filter(|&other| other / 32 == t / 32 && steps(other) % 2 == 1).count() as u32;
    let expected: Vec<_> = (0..56).map(|t| steps(t ^ 4) + (steps(t | 1) << 8) + (odd(t) << 16) + (37 << 24)).collect();
    assert_eq!(Gpu::new().run(source, shape(1, 64), &(1..=64).collect::<Vec<_>>(), 192)[..56], expected);
}

/// C = A × Bᵀ, with a 64 × 64 tile for each block and two stages of `cp.async`.
const GEMM: &str = r#"
__device__ void load(u32* r, const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}
KERNEL {
    __shared__ uint4 tiles[2][2][64][5];
    const int first[2] = {(int)blockIdx.x / (N / 64) * 64, (int)blockIdx.x % (N / 64) * 64};
    const int lane = T % 32, top = T / 64 * 32, left = T / 32 % 2 * 32;
    auto fetch = [&](int step) {
        for (int side = 0; side < 2 && step < N / 32; side++)
            for (int i = T; i < 256; i += 128)
                copy_async(&tiles[step % 2][side][i / 4][i % 4],
                    (uint4*)p.in + (side * N + first[side] + i / 4) * (N / 8) + step * 4 + i % 4);
        commit();
    };
    float c[2][4][4] = {};
    fetch(0);
    for (int step = 0; step < N / 32; step++) {
        fetch(step + 1);
        wait<1>();
        __syncthreads();
        for (int k = 0; k < 4; k += 2) {
            u32 a[2][4], b[8];
            for (int i = 0; i < 2; i++) {
                load(a[i], &tiles[step % 2][0][top + 16 * i + lane % 16][k + lane / 16]);
                load(b + 4 * i, &tiles[step % 2][1][left + 16 * i + lane / 16 * 8 + lane % 8][k + lane / 8 % 2]);
            }
            for (int i = 0; i < 8; i++) mma(c[i / 4][i % 4], a[i / 4], b + i % 4 * 2);
        }
        __syncthreads();
    }
    #pragma unroll
    for (int i = 0; i < 32; i++) {
        int row = first[0] + top + i / 16 * 16 + i / 2 % 2 * 8 + lane / 4;
        p.out[row * N + first[1] + left + i / 4 % 4 * 8 + lane % 4 * 2 + i % 2] = (int)c[i / 16][i / 4 % 4][i % 4];
    }
}"#;

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn pipelined_gemm() {
    const N: usize = 128;
    let values: Vec<i32> = words(2 * (N * N) as u32).iter().map(|word| (word % 15) as i32 - 7).collect();
    let bits = |value: i32| (value as f32).to_bits();
    let input: Vec<_> = values.chunks(2).map(|pair| bits(pair[0]) >> 16 | bits(pair[1])).collect();
    let rows: Vec<_> = values.chunks(N).collect();
    let dot = |i: usize| rows[i / N].iter().zip(rows[N + i % N]).map(|(a, b)| a * b).sum::<i32>() as u32;
    let found = Gpu::new().run(&format!("#define N {N}\n{GEMM}"), shape((N / 64).pow(2) as u32, 128), &input, N * N);
    assert!(found == (0..N * N).map(dot).collect::<Vec<_>>());
}
