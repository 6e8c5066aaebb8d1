//! One-instruction kernels that run unchanged on a GPU or the simulator. Each is held to the result that the PTX ISA
//! defines, and a GPU's recorded outputs are replayed on the simulator, so that a misreading of the ISA shows.

mod common;
#[path = "probes/hopper.rs"]
mod hopper;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use common::{Gpu, shape};
use serde_json::{Value, json};

/// A kernel for one warp, whose inputs make its result exact.
struct Probe {
    name: String,
    least_arch: i32,
    body: String,
    input: Vec<u32>,
    expected: Vec<u32>,
}

/// Lists `per_lane` words for each lane in turn.
fn by_lane(per_lane: u32, word: impl Fn(u32, u32) -> u32) -> Vec<u32> {
    (0..32 * per_lane).map(|index| word(index / per_lane, index % per_lane)).collect()
}

fn mma() -> Probe {
    let a = |row: u32, k: u32| ((row * 16 + k) * 37 % 251) as f32 - 125.0;
    let b = |k: u32, column: u32| ((k * 8 + column) * 29 % 127) as f32 - 63.0;
    let c = |row: u32, column: u32| (row * 8 + column) as f32;
    // The ISA's formulas for element i of each fragment.
    let a_element = |lane: u32, i: u32| a(lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8);
    let b_element = |lane: u32, i: u32| b(lane % 4 * 2 + i % 2 + i / 2 * 8, lane / 4);
    let c_place = |lane: u32, i: u32| (lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2);
    let pair = |low: f32, high: f32| low.to_bits() >> 16 | high.to_bits();
    Probe {
        name: "mma.m16n8k16.bf16".into(),
        least_arch: 80,
        body: "u32* in = p.in + 10 * T; float c[4]; for (int i = 0; i < 4; i++) c[i] = __uint_as_float(in[6 + i]);
               mma(c, in, in + 4); for (int i = 0; i < 4; i++) p.out[4 * T + i] = __float_as_uint(c[i]);"
            .into(),
        input: by_lane(10, |lane, word| match word {
            0..4 => pair(a_element(lane, 2 * word), a_element(lane, 2 * word + 1)),
            4..6 => pair(b_element(lane, 2 * word - 8), b_element(lane, 2 * word - 7)),
            _ => c(c_place(lane, word - 6).0, c_place(lane, word - 6).1).to_bits(),
        }),
        expected: by_lane(4, |lane, i| {
            let (row, column) = c_place(lane, i);
            (c(row, column) + (0..16).map(|k| a(row, k) * b(k, column)).sum::<f32>()).to_bits()
        }),
    }
}

fn ldmatrix(count: u32, transposed: bool) -> Probe {
    let form = format!("x{count}{}", if transposed { ".trans" } else { "" });
    let targets = (0..count).map(|i| format!("%{i}")).collect::<Vec<_>>().join(",");
    let outputs = (0..count).map(|i| format!(r#""=r"(p.out[{count} * T + {i}])"#)).collect::<Vec<_>>().join(",");
    // Each 16-bit element holds its own index, and the lanes name the rows out of order.
    let element = |matrix: u32, row: u32, column: u32| (8 * matrix + row) * 5 % 32 * 8 + column;
    Probe {
        name: format!("ldmatrix.{form}"),
        least_arch: 75,
        body: format!(
            r#"__shared__ uint4 rows[32]; rows[T] = ((uint4*)p.in)[T]; __syncwarp();
               asm volatile("ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {{{targets}}}, [%{count}];"
                   : {outputs} : "r"(shared_address(rows + T * 5 % 32)) : "memory");"#
        ),
        input: (0..128).map(|word| (2 * word) | (2 * word + 1) << 16).collect(),
        expected: by_lane(count, |lane, matrix| {
            let [low, high] = [0, 1].map(|half| (lane / 4, lane % 4 * 2 + half)).map(|(line, along)| {
                if transposed { element(matrix, along, line) } else { element(matrix, line, along) }
            });
            low | high << 16
        }),
    }
}

fn copy_with_zero_fill() -> Probe {
    let input = by_lane(4, |lane, word| 0x8182_8384 + (4 * lane + word) * 0x0001_0100);
    let kept = |lane: u32, word: u32| !u32::MAX.unbounded_shl(8 * (lane % 17).saturating_sub(4 * word));
    Probe {
        name: "cp.async.zero_fill".into(),
        least_arch: 80,
        body: "__shared__ uint4 s[32]; s[T] = make_uint4(~0u, ~0u, ~0u, ~0u);
               copy_async(s + T, p.in + 4 * T, T % 17); commit(); wait<0>(); ((uint4*)p.out)[T] = s[T];"
            .into(),
        expected: by_lane(4, |lane, word| input[(4 * lane + word) as usize] & kept(lane, word)),
        input,
    }
}

fn conversions() -> [Probe; 2] {
    const CASES: [(u32, u32); 12] = [
        (0x3F80_0000, 0x3F80),
        (0x3F80_7FFF, 0x3F80),
        (0x3F80_8000, 0x3F80), // ties go to even
        (0x3F81_8000, 0x3F82),
        (0x3F80_8001, 0x3F81),
        (0xBFFF_8000, 0xC000), // carries into the exponent
        (0x7F7F_FFFF, 0x7F80), // overflows
        (0xFF80_0000, 0xFF80),
        (0x8000_0000, 0x8000),
        (0x0001_8000, 0x0002), // subnormals are kept
        (0x7FC0_0000, 0x7FFF), // NaN becomes the canonical one
        (0xFF80_0001, 0x7FFF),
    ];
    let case = |index: u32| CASES[index as usize % CASES.len()];
    let probe = |name: &str, code: &str, expected| Probe {
        name: name.into(),
        least_arch: 80,
        body: format!(r#"asm("{code}" : "=r"(p.out[T]) : "f"(((float*)p.in)[T]), "f"(((float*)p.in)[T + 1]));"#),
        input: (0..33).map(|index| case(index).0).collect(),
        expected,
    };
    [
        probe("cvt.bf16x2", "cvt.rn.bf16x2.f32 %0, %1, %2;", by_lane(1, |t, _| case(t).1 << 16 | case(t + 1).1)),
        probe("cvt.bf16", "{ .reg .b16 h; cvt.rn.bf16.f32 h, %1; cvt.u32.u16 %0, h; }", by_lane(1, |t, _| case(t).1)),
    ]
}

/// `source` gives the place in its segment that a lane reads, which may lie outside the segment.
fn shuffle(mode: &str, width: u32, source: fn(i32, i32) -> i32) -> Probe {
    let bounds = (32 - width) << 8 | if mode == "up" { 0 } else { 31 };
    Probe {
        name: format!("shfl.{mode}.{width}"),
        least_arch: 75,
        body: format!(
            r#"asm volatile("{{ .reg .pred q; shfl.sync.{mode}.b32 %0|q, %2, 3, {bounds}, -1; selp.u32 %1, 1, 0, q; }}"
                   : "=r"(p.out[2 * T]), "=r"(p.out[2 * T + 1]) : "r"(p.in[T]));"#
        ),
        input: (100..132).collect(),
        expected: by_lane(2, |lane, word| {
            let place = u32::try_from(source((lane % width) as i32, 3)).ok().filter(|&place| place < width);
            if word == 0 {
                100 + place.map_or(lane, |place| lane / width * width + place)
            } else {
                place.is_some().into()
            }
        }),
    }
}

fn increment() -> Probe {
    Probe {
        name: "atom.inc".into(),
        least_arch: 75,
        body: "p.out[2 * T] = atomicInc(p.in + T, 5); p.out[2 * T + 1] = ((volatile u32*)p.in)[T];".into(),
        input: (0..32).collect(),
        expected: by_lane(2, |lane, word| [lane, if lane >= 5 { 0 } else { lane + 1 }][word as usize]),
    }
}

fn probes() -> Vec<Probe> {
    let mut probes = vec![mma(), copy_with_zero_fill(), increment()];
    probes.extend(conversions());
    probes.extend([1, 2, 4].into_iter().flat_map(|count| [ldmatrix(count, false), ldmatrix(count, true)]));
    for width in [8, 32] {
        probes.push(shuffle("up", width, |place, operand| place - operand));
        probes.push(shuffle("down", width, |place, operand| place + operand));
        probes.push(shuffle("bfly", width, |place, operand| place ^ operand));
        probes.push(shuffle("idx", width, |_, operand| operand));
    }
    probes
}

type Outputs = BTreeMap<String, Vec<u32>>;

/// The outputs of every probe that the device's architecture can run.
static OUTPUTS: LazyLock<Outputs> = LazyLock::new(|| {
    let gpu = Gpu::new();
    let run = |probe: Probe| {
        let source = format!("KERNEL {{ {} }}", probe.body);
        (probe.name, gpu.run(&source, shape(1, 32), &probe.input, probe.expected.len()))
    };
    let mut outputs: Outputs = probes().into_iter().filter(|probe| probe.least_arch <= gpu.arch()).map(run).collect();
    if gpu.arch() == 90 {
        outputs.extend(hopper::probes().map(|probe| (probe.name.clone(), probe.run(&gpu))));
    }
    outputs
});

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn probes_give_what_the_isa_defines() {
    // Written first, since a disagreement is when the outputs matter most.
    if let Some(path) = std::env::var_os("WHEREFORE_PROBES_OUT") {
        fs::write(path, json!(*OUTPUTS).to_string()).unwrap();
    }
    assert!(!OUTPUTS.is_empty(), "no probe runs on this architecture");
    let portable = probes().into_iter().map(|probe| (probe.name, probe.expected));
    for (name, expected) in portable.chain(hopper::probes().map(|probe| (probe.name, probe.expected))) {
        if let Some(found) = OUTPUTS.get(&name) {
            assert_eq!(*found, expected, "{name}");
        }
    }
}

/// Compares `outputs` with each real GPU's recording in `folder`, and returns how many recordings there are.
fn replay(folder: &Path, outputs: &Outputs) -> Result<usize, String> {
    let mut recordings = 0;
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")) {
        let results: Value = serde_json::from_slice(&fs::read(&path).unwrap())
            .map_err(|error| format!("{}: {error}", path.display()))?;
        let gpu = results["gpu"].as_str().filter(|name| !name.contains("simulator"));
        let (Some(gpu), Some(recorded)) = (gpu, results["parts"]["probes"]["outputs"].as_object()) else { continue };
        for (name, words) in recorded {
            let found = json!(outputs.get(name));
            if found != *words {
                return Err(format!("{}: {name} gave {words} on {gpu}, but {found} here", path.display()));
            }
        }
        recordings += 1;
    }
    Ok(recordings)
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn recordings_replay() {
    match replay(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../benches/results"), &OUTPUTS).unwrap() {
        0 => println!("no GPU has recorded the probes"),
        recordings => println!("the probes equal {recordings} recordings"),
    }
}

#[test]
fn replay_compares_only_real_gpus() {
    let folder = tempfile::tempdir().unwrap();
    let outputs = Outputs::from([("probe".into(), vec![1, 2])]);
    let replay_with = |gpu: Value, recorded: Value| {
        let results = json!({ "gpu": gpu, "parts": { "probes": { "outputs": recorded } } });
        fs::write(folder.path().join("results.json"), results.to_string()).unwrap();
        replay(folder.path(), &outputs)
    };
    assert_eq!(replay(&folder.path().join("absent"), &outputs), Ok(0));
    assert_eq!(replay_with(json!("card"), json!({ "probe": [1, 2] })), Ok(1));
    assert_eq!(replay_with(json!("card"), Value::Null), Ok(0));
    assert_eq!(replay_with(Value::Null, json!({ "probe": [9] })), Ok(0));
    assert_eq!(replay_with(json!("a simulator"), json!({ "probe": [9] })), Ok(0));
    assert!(replay_with(json!("card"), json!({ "probe": [1, 3] })).unwrap_err().contains("probe gave [1,3] on card"));
    assert!(replay_with(json!("card"), json!({ "other": [1, 2] })).unwrap_err().contains("null here"));
}
