//! Each kernel is correct as it stands, and has a fault planted in it when `p.faulty` is set.

mod common;

use common::{Gpu, Parameters, Shape, assert_fails, shape};
use cudarc::driver::result;

const WORDS: usize = 256;

/// Runs both twins on the input 0, 1, 2... The correct one must give `expected(i)` in the first word of each thread.
#[track_caller]
fn twins(body: &str, shape: Shape, expected: impl Fn(u32) -> u32, parts: &[&str]) {
    let gpu = Gpu::simulated();
    let kernel = gpu.load(&format!("KERNEL {{ {body} }}")).unwrap();
    let input = gpu.upload(&(0..WORDS as u32).collect::<Vec<_>>());
    let parameters = Parameters { input, output: gpu.allocate(4 * WORDS).unwrap(), ..Parameters::default() };
    gpu.launch(kernel, shape, parameters).unwrap();
    let expected: Vec<_> = (0..shape.blocks * shape.threads).map(expected).collect();
    assert_eq!(gpu.download(parameters.output, expected.len()).unwrap(), expected);

    let outcome = gpu.launch(kernel, shape, Parameters { faulty: 1, ..parameters });
    assert_fails(outcome, &[&["kernel test", "block [", "thread ["], parts].concat());
    assert_fails(gpu.synchronize(), parts);
}

macro_rules! faults {
    ($($name:ident: $shape:expr, $body:expr, $expected:expr, $parts:expr;)+) => {$(
        #[test]
        #[ignore = "needs tools/simulate"]
        fn $name() {
            twins($body, $shape, $expected, &$parts);
        }
    )+};
}

faults! {
    global_overrun: shape(2, 128),
        "u32 i = blockIdx.x * 128 + T; p.out[i] = p.in[i + p.faulty];",
        |i| i, ["ILLEGAL_ADDRESS", "global overrun", "offset 1024", "ld.global", "block [1, 0, 0] thread [127, 0, 0]"];
    global_underrun: shape(1, 32),
        "p.out[(int)(T - p.faulty)] = T;",
        |i| i, ["global overrun", "offset -4", "st.global"];
    static_shared_overrun: shape(1, 64),
        "__shared__ u32 a[64], b[64]; b[T] = 1; a[T + p.faulty] = T; __syncthreads();
         p.out[T] = a[63 - T] + b[63 - T];",
        |i| 64 - i, ["shared overrun", "offset 256 of an array of 256", "thread [63, 0, 0]"];
    dynamic_shared_overrun: Shape { shared: 256, ..shape(1, 64) },
        "extern __shared__ u32 s[]; s[T + p.faulty] = T; __syncthreads(); p.out[T] = s[63 - T];",
        |i| 63 - i, ["shared overrun", "st.shared"];
    local_overrun: shape(1, 32),
        "u32 a[8]; for (int i = 0; i < 8; i++) a[i] = p.in[i]; p.out[T] = a[T % 8 + p.faulty];",
        |i| i % 8, ["local overrun", "thread [7, 0, 0]"];
    misaligned_vector: shape(1, 32),
        "uint4 v = *(uint4*)(p.in + 4 * T + p.faulty); p.out[T] = v.x + v.y + v.z + v.w;",
        |i| 16 * i + 6, ["MISALIGNED_ADDRESS", "misaligned access: 16 bytes"];
    uninitialised_shared: shape(2, 64),
        "__shared__ u32 s[64]; if (T != 9 || !p.faulty || blockIdx.x == 0) s[T] = T; __syncthreads();
         p.out[blockIdx.x * 64 + T] = s[63 - T];",
        |i| 63 - i % 64, ["uninitialised shared", "block [1, 0, 0] thread [54, 0, 0]"];
    shared_read_after_write: shape(1, 64),
        "__shared__ u32 s[64]; s[T] = T; if (!p.faulty) __syncthreads(); p.out[T] = s[T % 32];",
        |i| i % 32, ["shared race (read after write)", "ld.shared", "st.shared", "thread [32, 0, 0]"];
    shared_write_after_read: shape(1, 64),
        "__shared__ u32 s[64]; s[T] = T; __syncthreads(); u32 v = s[T % 32 + 32]; if (!p.faulty) __syncthreads();
         s[T] = v + 1; __syncthreads(); p.out[T] = s[63 - T];",
        |i| (63 - i) % 32 + 33, ["shared race (write after read)"];
    shared_write_after_write: shape(1, 64),
        "__shared__ u32 s[32]; if (T < 32) s[T] = 0; if (!p.faulty) __syncthreads(); if (T >= 32) s[T - 32] = T;
         __syncthreads(); p.out[T] = s[T % 32];",
        |i| i % 32 + 32, ["shared race (write after write)"];
    race_between_lanes: shape(1, 32),
        "__shared__ u32 s[32]; s[T] = T; if (!p.faulty) __syncwarp(); p.out[T] = s[T ^ 1];",
        |i| i ^ 1, ["shared race (read after write)", "thread [1, 0, 0]"];
    write_by_the_last_of_many_readers: shape(1, 32),
        "__shared__ volatile u32 s[1]; if (T == 0) s[0] = 5; __syncwarp(); p.out[T] = s[0]; if (!p.faulty) __syncwarp();
         if (T == 31) s[0] = 6;",
        |_| 5, ["shared race (write after read)"];
    warp_barrier_of_too_few_lanes: shape(1, 32),
        "__shared__ u32 s[32]; s[T] = T; __syncwarp(T < 16 ? 0xFFFF : 0xFFFF0000); p.out[T] = s[T ^ (8 << p.faulty)];",
        |i| i ^ 8, ["shared race (read after write)"];
    named_barrier_of_too_few_warps: shape(1, 128),
        r#"__shared__ u32 s[128]; s[T] = T; asm volatile("bar.sync %0, 64;" :: "r"(1 + T / 64) : "memory");
           p.out[T] = s[T ^ (32 << p.faulty)];"#,
        |i| i ^ 32, ["shared race (read after write)"];
    race_on_half_a_word: shape(1, 64),
        "__shared__ unsigned short s[64]; s[(T % 32 * 2 + T / 32) & ~p.faulty] = T; __syncthreads(); p.out[T] = s[T];",
        |i| i / 2 + i % 2 * 32, ["shared race (write after write)"];
    lanes_store_different_values: shape(1, 32),
        "__shared__ u32 s[1]; s[0] = 7 + T * p.faulty; __syncthreads(); p.out[T] = s[0];",
        |_| 7, ["shared race (write after write)"];
    missing_copy_wait: shape(1, 32),
        "__shared__ uint4 s[32]; copy_async(s + T, p.in + 4 * T); commit(); if (!p.faulty) wait<0>(); __syncthreads();
         p.out[T] = s[31 - T].y;",
        |i| 4 * (31 - i) + 1, ["cp.async still in flight", "cp.async.cg"];
    wrong_copy_wait: shape(1, 32),
        "__shared__ uint4 s[64];
         for (int i = 0; i < 64; i += 32) { copy_async(s + i + T, p.in + 4 * (i + T)); commit(); }
         wait<1>(); p.out[T] = s[T + 32 * p.faulty].x;",
        |i| 4 * i, ["cp.async still in flight"];
    uncommitted_copy: shape(1, 32),
        "__shared__ uint4 s[32]; copy_async(s + T, p.in + 4 * T); if (!p.faulty) commit(); wait<0>();
         p.out[T] = s[T].x;",
        |i| 4 * i, ["cp.async still in flight"];
    barrier_before_copy_wait: shape(1, 32),
        "__shared__ uint4 s[32]; copy_async(s + T, p.in + 4 * T); commit(); __syncthreads(); wait<0>();
         if (!p.faulty) __syncthreads(); p.out[T] = s[31 - T].x;",
        |i| 4 * (31 - i), ["shared race (read after write)", "cp.async.cg"];
    deadlock_on_different_barriers: shape(1, 64),
        r#"asm volatile("bar.sync %0;" :: "r"(T / 32 * p.faulty)); p.out[T] = T;"#,
        |i| i, ["barrier deadlock", "bar.sync"];
    deadlock_in_a_divergent_barrier: shape(1, 32),
        "if (T < 16 || !p.faulty) __syncthreads(); p.out[T] = __shfl_xor_sync(~0u, T, 16);",
        |i| i ^ 16, ["barrier deadlock", "bar.sync", "shfl.sync"];
    global_race_between_blocks: shape(2, 32),
        "p.out[blockIdx.x * 32 * !p.faulty + T] = blockIdx.x;",
        |i| i / 32, ["global race (write after write)", "block [0, 0, 0]", "block [1, 0, 0]"];
    global_write_after_another_blocks_read: shape(2, 32),
        "u32 i = blockIdx.x * 32 + T; p.out[i] = p.in[T]; if (i == 63) p.in[p.faulty ? T : i] = 0;",
        |i| i % 32, ["global race (write after read)"];
    global_race_between_warps: shape(1, 64),
        "p.in[T] = 2 * T; if (!p.faulty) __syncthreads(); p.out[T] = p.in[T % 32];",
        |i| i % 32 * 2, ["global race (read after write)"];
    non_coherent_load_of_fresh_data: shape(1, 32),
        r#"p.in[T] = 2 * T; __syncthreads(); u32 v = p.in[31 - T];
           if (p.faulty) asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(v) : "l"(p.in + 31 - T)); p.out[T] = v;"#,
        |i| 62 - 2 * i, ["non-coherent load"];
    last_block_without_a_fence: shape(3, 64),
        "__shared__ bool last; p.in[1 + blockIdx.x * 64 + T] = blockIdx.x; if (!p.faulty) __threadfence();
         __syncthreads(); if (T == 0) last = atomicInc(p.in, 2) == 2; __syncthreads();
         if (last) for (int i = T; i < 192; i += 64) p.out[i] = p.in[192 - i];",
        |i| 2 - i / 64, ["global race (read after write)", "block [2, 0, 0]"];
    plain_read_of_an_atomic: shape(2, 32),
        "atomicAdd(p.in, 1); p.out[blockIdx.x * 32 + T] = p.in[!p.faulty];",
        |_| 1, ["global race (read after write)"];
}

#[test]
#[ignore = "needs tools/simulate"]
fn use_after_free_fails_only_its_own_stream() {
    let (gpu, other) = (Gpu::simulated(), Gpu::simulated());
    let kernel = gpu.load("KERNEL { p.out[T] = p.in[T]; }").unwrap();
    let parameters = Parameters { input: gpu.upload(&[7]), output: gpu.allocate(4).unwrap(), ..Parameters::default() };
    gpu.launch(kernel, shape(1, 1), parameters).unwrap();
    // SAFETY: the allocation is live and idle.
    unsafe { result::free_sync(parameters.input) }.unwrap();
    assert_fails(gpu.launch(kernel, shape(1, 1), parameters), &["use after free", "kernel test", "ld.global"]);
    assert_fails(gpu.download(parameters.output, 1), &["use after free"]);
    assert_eq!(other.download(parameters.output, 1).unwrap(), [7]);
}

#[test]
#[ignore = "needs tools/simulate"]
fn unsupported_instructions_fail_at_load() {
    let gpu = Gpu::simulated();
    for (body, part) in [
        ("p.out[T] = __match_any_sync(~0u, T);", "unknown opcode `match`"),
        (r#"asm("add.sat.s32 %0, %1, %1;" : "=r"(p.out[T]) : "r"(T));"#, "unknown modifier `.sat`"),
        ("p.out[T] = sqrt((double)T);", ".f64"),
        ("atomicAdd((float*)p.out, 1.f);", "floating-point atomics"),
    ] {
        assert_fails(gpu.load(&format!("KERNEL {{ {body} }}")), &["INVALID_PTX", "kernel test", part]);
    }
}

#[test]
#[ignore = "needs tools/simulate"]
fn a_fault_names_its_source_line_among_several_kernels() {
    let source = r#"extern "C" __global__ void before(Parameters p) { p.out[T] = T; }
        __device__ inline u32 fetch(u32* from) { return from[T]; }
        KERNEL {
            u32 value = fetch(p.in);
            p.out[T] = value;
        }
        extern "C" __global__ void after(Parameters p) { p.out[T] = 1; }"#;
    let gpu = Gpu::simulated();
    let (kernel, valid) = (gpu.load(source).unwrap(), gpu.upload(&[0]));
    for (input, output, place) in [(0, valid, "(test.cu:2,"), (valid, 0, "(test.cu:5,")] {
        let parameters = Parameters { input, output, ..Parameters::default() };
        assert_fails(Gpu::simulated().launch(kernel, shape(1, 1), parameters), &["not a device address", place]);
    }
}
