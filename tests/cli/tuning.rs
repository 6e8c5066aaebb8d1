//! `wherefore tune`, and what runs make of a tuning. No test here depends on which candidate is quickest.

use approx::assert_abs_diff_eq;
use serde_json::Value;

use crate::{Desk, SMALL, number};

const DIRECTION: &str = "--encoder bert --data relations.jsonl --batch-size 32";

fn transformers() -> Desk {
    Desk::new().with_checkpoints().with_relations()
}

fn operations(desk: &Desk, options: &str) -> Vec<Value> {
    let command = format!("bench --workload w3 --seeded --batches 1 --operations --untimed {options}");
    desk.run(&command).json()["operations"].as_array().unwrap().clone()
}

fn launches(operations: &[Value], name: &str) -> usize {
    let named = operations.iter().filter(|operation| operation["name"] == name);
    named.map(|operation| operation["places"].as_array().unwrap().len()).sum()
}

#[test]
#[ignore = "needs tools/simulate"]
fn later_commands_use_what_tune_has_found_on_the_same_card() {
    // Most knobs are fixed, which leaves few kernels to compile.
    let fixed = "gemm=64x64-pingpong,wgrad=128x128,tma_stores=1,lstm_octets=1,lstm_blocks=1,head_threads=512";
    let desk = Desk::new().with_small_corpus().with("WHEREFORE_CACHE", "cache").with("WHEREFORE_TUNE", fixed);
    let model = format!("--data small.jsonl {SMALL}");
    let train = format!("train conditional {model} --max-steps 1 --overwrite --out run");
    assert!(desk.run(&train).errors.contains("kernels are not tuned"));

    let outcome = desk.run(&format!("tune {model} --json --seconds 3600")).json();
    let (choices, times) = (outcome["choices"].as_object().unwrap(), outcome["microseconds"].as_object().unwrap());
    assert!(times.keys().any(|site| site.starts_with("optimizer_threads:")), "{outcome}");
    assert!(choices.keys().all(|site| !site.starts_with("gemm:")), "{outcome}");
    assert_eq!([&outcome["rejected"], &outcome["untimed"]], [&Value::Array(Vec::new()); 2]);

    assert!(desk.run(&train).errors.contains("kernels are tuned"));
    let settings = desk.read_text("run/settings.toml");
    assert!(choices.iter().all(|(site, value)| settings.contains(&format!("{site}={}", value.as_str().unwrap()))));
    assert_eq!(desk.run("doctor --json").json()["tuned_choices"], choices.len());
    assert!(desk.run("doctor").output.contains("this card is tuned"));
    assert!(desk.with("WHEREFORE_SIM_SMS", 5).run("doctor").output.contains("this card is not tuned"));
}

#[test]
fn only_a_gpus_training_steps_are_tuned() {
    Desk::new().refuses("tune --device cpu", &["only a GPU"]);
    Desk::new().refuses("tune --workload w4", &["w1, w2 or w3"]);
}

#[test]
#[ignore = "needs tools/simulate"]
fn a_tuning_reaches_the_kernels_and_changes_only_rounding() {
    let tuning = "pdl=0,gemm=64x128-split2,wgrad=128x256-multicast-split2,norm_rows=1,optimizer_threads=256";
    let (plain, tuned) = (transformers(), transformers().with("WHEREFORE_TUNE", tuning));
    let operations = operations(&tuned, DIRECTION);
    let expected = [
        ("linear", "SPLIT_K=2"),
        ("linear_backward_weights", "MULTICAST=2"),
        ("normalise", "AT_ONCE=1"),
        ("optimize", "THREADS=256"),
    ];
    for (name, size) in expected {
        let has = |operation: &Value| operation["name"] == name && operation["kernel"].to_string().contains(size);
        assert!(operations.iter().any(has), "{name} {size}");
    }
    let [expected, found] = [plain, tuned].map(|desk| {
        desk.run(&format!("train direction {DIRECTION} --max-steps 2 --learning-rate 1e-3 --out run"));
        number(&desk.run("predict run relations.jsonl").lines()[0]["probability"])
    });
    assert_abs_diff_eq!(found, expected, epsilon = 2e-3);
    let desk = transformers();
    desk.refuses(&format!("train direction {DIRECTION} --tuning gemm=1x1 --out run"), &["`--tuning`", "choices are"]);
    desk.with("WHEREFORE_TUNE", "norm_rows=3").refuses("doctor", &["WHEREFORE_TUNE", "choices are"]);
}

#[test]
#[ignore = "needs tools/simulate"]
fn a_rerun_from_its_settings_is_the_same_however_the_card_is_tuned_since() {
    // Adam's first step is little more than each gradient's sign, which another order of summation does not change.
    let (desk, train) = (transformers(), format!("train direction {DIRECTION} --max-steps 3 --learning-rate 1e-3"));
    desk.run(&format!("{train} --out first"));
    let desk = desk.with("WHEREFORE_TUNE", "wgrad=128x128-split2,norm_threads=128");
    desk.run("train direction --settings first/settings.toml --out again");
    desk.run(&format!("{train} --out retuned"));
    let [first, again, retuned] =
        ["first", "again", "retuned"].map(|run| desk.read(&format!("{run}/model.safetensors")));
    assert!(first == again);
    assert!(first != retuned);
}

#[test]
#[ignore = "needs tools/simulate"]
fn a_layers_weight_gradients_are_one_launch_and_shared_ones_are_reduced_once() {
    let desk = transformers().with("WHEREFORE_TUNE", "wgrad=128x128-split2");
    let mut config = desk.read_json("albert/config.json");
    for (key, count) in [("num_hidden_layers", 5), ("num_hidden_groups", 1), ("inner_group_num", 1)] {
        config[key] = count.into();
    }
    desk.write("albert/config.json", config.to_string());
    let operations = operations(&desk, &DIRECTION.replace("bert", "albert"));
    // The pooler, the mapping and the last layer's keys and values have launches of their own.
    assert_eq!(launches(&operations, "linear_backward_weights"), 5 + 3);
    // One for those keys and values, which the layers below then add to, and one for everything else.
    assert_eq!(launches(&operations, "reduce_split_k"), 2);
}

#[test]
#[ignore = "needs tools/simulate"]
fn the_norm_does_not_read_gradients_whose_squares_an_epilogue_has_summed() {
    let [summed, read] = ["wgrad=128x128", "wgrad=128x128-split2"].map(|tuning| {
        let desk = transformers().with("WHEREFORE_TUNE", tuning).with("WHEREFORE_SIM_TRACE", "trace.jsonl");
        operations(&desk, DIRECTION);
        let trace = desk.read_text("trace.jsonl");
        let step: Value =
            serde_json::from_str(trace.lines().rfind(|call| call.contains("gradient_norm")).unwrap()).unwrap();
        let norm = step["kernels"].as_array().unwrap().iter().find(|kernel| kernel["name"] == "gradient_norm");
        number(&norm.unwrap()["global_sectors"])
    });
    assert!(summed < read, "{summed} sectors against {read}");
}
